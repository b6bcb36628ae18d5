//! Placement, on stand-in devices: the CPU's back end, made to decline some operators.

use std::sync::Arc;

use abreast::graph::ops::{Binary, Unary};
use abreast::graph::{Graph, NodeId};
use abreast::hal::backend::{Accelerator, Backend, RawBuffer, RawExecutable, RawQueue, Settings};
use abreast::hal::{self, DeviceInfo, DeviceKind, MemoryKind, Support};
use abreast::{Config, DataType, Model, Report, Result, Session, Tensor};
use abreast_cpu::CpuBackend;

use crate::support::model;

#[derive(Clone, Copy)]
struct Picky {
    name: &'static str,
    declines: &'static [&'static str],
    software: bool,
    uuid: u8,
}

const PICKY: Picky = Picky { name: "picky", declines: &[], software: false, uuid: 1 };

struct PickyDevice(Picky, DeviceInfo, Arc<dyn Accelerator>);

impl Backend for Picky {
    fn name(&self) -> &str {
        self.name
    }

    fn devices(&self, settings: &Settings) -> hal::Result<Vec<Arc<dyn Accelerator>>> {
        let mut info = DeviceInfo::new("stand-in", DeviceKind::Npu);
        (info.software, info.uuid) = (self.software, Some([self.uuid; 16]));
        Ok(vec![Arc::new(PickyDevice(*self, info, CpuBackend::default().devices(settings)?.remove(0)))])
    }
}

impl Accelerator for PickyDevice {
    fn info(&self) -> &DeviceInfo {
        &self.1
    }

    fn allocate(&self, bytes: usize, kind: MemoryKind) -> hal::Result<Box<dyn RawBuffer>> {
        self.2.allocate(bytes, kind)
    }

    fn supports(&self, graph: &Graph, node: NodeId) -> Support {
        let op = graph[node].op.name();
        if self.0.declines.contains(&op) { Support::No(format!("no {op}")) } else { Support::Yes }
    }

    fn compile(&self, graph: &Graph) -> hal::Result<Box<dyn RawExecutable>> {
        assert!((0..graph.nodes().len()).all(|node| self.supports(graph, node) == Support::Yes));
        self.2.compile(graph)
    }

    fn queue(&self) -> hal::Result<Box<dyn RawQueue>> {
        self.2.queue()
    }
}

fn config(devices: &str, backends: &[Picky]) -> Config {
    let mut config = if devices.is_empty() { Config::default() } else { Config::default().on(devices).unwrap() };
    config.backends = backends.iter().map(|&backend| Arc::new(backend) as Arc<dyn Backend>).collect();
    config
}

/// Runs `y = silu(relu(x) + neg(relu(x)) * tanh(relu(x)))` on four floats, checks it, and gives the plan.
fn run(config: &Config) -> Result<Report> {
    let bytes = model(&[(DataType::F32, &[4])], |b, x| {
        let active = b.add(Unary::Relu, x)?;
        let branches = [b.add(Unary::Neg, &[active])?, b.add(Unary::Tanh, &[active])?];
        let product = b.add(Binary::Mul, &branches)?;
        let sum = b.add(Binary::Add, &[active, product])?;
        Ok(vec![b.add(Unary::Silu, &[sum])?])
    });
    let inputs = [-1f32, 0.25, 0.5, 1.0];
    let outputs =
        Session::with_config(&Model::from_bytes(bytes)?, config)?.run([("input_0", Tensor::vector(inputs.into()))])?;
    for (actual, x) in outputs.tensor("output_0")?.as_slice::<f32>()?.iter().zip(inputs.map(|x| x.max(0.0))) {
        let sum = x - x * x.tanh();
        assert!((actual - sum / (1.0 + (-sum).exp())).abs() < 1e-6);
    }
    Ok(outputs.plan())
}

/// As in `picky:0 Relu | cpu:0 Tanh`.
fn layout(plan: &Report) -> String {
    let op = |name: &String| plan.nodes.iter().find(|node| node.name == *name).unwrap().op.clone();
    let partitions = plan
        .partitions
        .iter()
        .map(|part| format!("{} {}", part.device, part.nodes.iter().map(op).collect::<Vec<_>>().join(" ")));
    partitions.collect::<Vec<_>>().join(" | ")
}

#[test]
fn a_declined_node_falls_back_and_each_tensor_crosses_once() {
    let plan = run(&config("picky", &[Picky { declines: &["Neg", "Tanh"], ..PICKY }])).unwrap();
    assert_eq!(layout(&plan), "picky:0 Relu | cpu:0 Neg Tanh | picky:0 Mul Add Silu");
    // The input, the ReLU once for both its readers on the CPU, their two results, and the output.
    assert_eq!((plan.transfer_bytes, plan.fallback_nodes), (5 * 16, 2));
    assert_eq!(plan.nodes[1].declined.values().collect::<Vec<_>>(), ["no Neg"]);
}

#[test]
fn the_next_named_device_comes_before_the_cpu() {
    let backends = [Picky { declines: &["Tanh"], ..PICKY }, Picky { name: "other", uuid: 2, ..PICKY }];
    let plan = run(&config("picky,other", &backends)).unwrap();
    assert_eq!(
        (layout(&plan), plan.fallback_nodes),
        ("picky:0 Relu Neg | other:0 Tanh | picky:0 Mul Add Silu".into(), 0)
    );
}

#[test]
fn a_composite_runs_as_its_parts() {
    let plan = run(&config("picky", &[Picky { declines: &["Silu"], ..PICKY }])).unwrap();
    assert!(plan.partitions.len() == 1 && plan.nodes[5].reason.ends_with("as its parts"), "{plan:?}");
}

#[test]
fn without_fallback_every_declined_node_is_listed() {
    let mut config = config("picky", &[Picky { declines: &["Neg", "Tanh"], ..PICKY }]);
    config.fallback = false;
    let error = run(&config).unwrap_err().to_string();
    assert!(
        error.contains("\"Neg\" (Neg): picky:0: no Neg") && error.contains("\"Tanh\" (Tanh): picky:0: no Tanh"),
        "{error}"
    );
}

#[test]
fn a_pin_is_honoured_and_stops_a_fusion() {
    let pinned = config("picky", &[PICKY]).pin("op:Sigmoid", "cpu").unwrap();
    assert_eq!(layout(&run(&pinned).unwrap()), "picky:0 Relu Neg Tanh Mul Add | cpu:0 Sigmoid | picky:0 Mul");
    let by_name = config("cpu", &[PICKY]).pin("Relu", "picky").unwrap().pin("op:Relu", "cpu").unwrap();
    assert!(layout(&run(&by_name).unwrap()).starts_with("picky:0 Relu | cpu:0"));
    let impossible = config("cpu", &[Picky { declines: &["Relu"], ..PICKY }]).pin("op:Relu", "picky").unwrap();
    assert!(run(&impossible).unwrap_err().to_string().contains("pinned: picky:0: no Relu"));
}

#[test]
fn a_given_back_end_replaces_the_built_in_one_of_its_name() {
    let plan = run(&config("cuda", &[Picky { name: "cuda", declines: &["Relu"], ..PICKY }])).unwrap();
    assert!(layout(&plan).starts_with("cpu:0 Relu | cuda:0"));
}

#[test]
fn by_default_real_hardware_counts_once_and_software_not_at_all() {
    let backends =
        [Picky { name: "emulator", software: true, uuid: 2, ..PICKY }, PICKY, Picky { name: "twin", ..PICKY }];
    let found = abreast::Machine::new(&config("", &backends)).accelerators();
    let stand_ins = found.iter().filter(|device| device.info().name == "stand-in");
    assert_eq!(stand_ins.map(|device| device.id().to_string()).collect::<Vec<_>>(), ["picky:0"]);
}

//! Placement by priority and by pins, on stand-in devices that decline some operators.

use abreast::graph::ops::{Attention, Binary, MaskedAttention, Unary};
use abreast::hal::Split;
use abreast::{Config, DataType, Machine, Model, Report, Result, Selector, Session, Tensor};

use crate::stand_in::{StandIn, config};
use crate::support::{Example, layout, model};

fn picky(declines: &'static [&'static str]) -> StandIn {
    StandIn { declines, uuid: Some(1), ..StandIn::named("picky") }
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

#[test]
fn a_declined_node_falls_back_and_each_tensor_crosses_once() {
    let plan = run(&config("picky", &[&picky(&["Neg", "Tanh"])])).unwrap();
    assert_eq!(layout(&plan), "picky:0 Relu | cpu:0 Neg Tanh | picky:0 Mul Add Silu");
    // The input, the ReLU once for both its readers on the CPU, their two results, and the output.
    assert_eq!((plan.transfer_bytes, plan.fallback_nodes), (5 * 16, 2));
    assert_eq!(plan.nodes[1].declined.values().collect::<Vec<_>>(), ["no Neg"]);
}

#[test]
fn the_next_named_device_comes_before_the_cpu() {
    let backends = [&picky(&["Tanh"]), &StandIn::named("other")];
    let plan = run(&config("picky,other", &backends)).unwrap();
    assert_eq!(
        (layout(&plan), plan.fallback_nodes),
        ("picky:0 Relu Neg | other:0 Tanh | picky:0 Mul Add Silu".into(), 0)
    );
    assert_eq!(plan.nodes[0].declined.values().collect::<Vec<_>>(), ["supported, but later in the order"]);
}

#[test]
fn a_composite_runs_as_its_parts() {
    let plan = run(&config("picky", &[&picky(&["Silu"])])).unwrap();
    assert!(plan.partitions.len() == 1 && plan.nodes[5].reason.ends_with("as its parts"), "{plan:?}");
}

#[test]
fn a_high_level_node_stays_whole_only_for_a_device_that_takes_it_so() {
    // Two causal layers, at a position that is computed.
    let example = Example::new(&[1, 3, 2, 4], |b, x| {
        let op = MaskedAttention { after: Some(0), ..Attention { scale: 0.5, zero_nan_rows: true }.into() };
        let flat = b.reshape(x, &[24])?;
        let first = b.narrow(flat, 0, 0, 1)?;
        let offset = b.cast(first, DataType::I64)?;
        (0..2).try_fold(x, |x, _| b.add(op, &[x, x, x, offset]))
    });
    let layout_with = |declines| {
        let session = Session::with_config(&example.model, &config("picky", &[&picky(declines)])).unwrap();
        layout(&example.run(&session).unwrap().plan())
    };
    assert_eq!(layout_with(&[]), "picky:0 Reshape Slice Cast MaskedAttention MaskedAttention");
    // The layers share one mask, and a device that can't compute that keeps the attention itself.
    let in_parts = layout_with(&["MaskedAttention", "Where"]);
    assert!(in_parts.ends_with("| cpu:0 Where | picky:0 Attention Attention"), "{in_parts}");
}

#[test]
fn without_fallback_every_declined_node_is_listed() {
    let mut config = config("picky", &[&picky(&["Neg", "Tanh"])]);
    config.fallback = false;
    let error = run(&config).unwrap_err().to_string();
    assert!(
        error.contains("\"Neg\" (Neg): picky:0: no Neg") && error.contains("\"Tanh\" (Tanh): picky:0: no Tanh"),
        "{error}"
    );
}

#[test]
fn a_pin_is_honoured_and_stops_a_fusion() {
    let pinned = config("picky", &[&picky(&[])]).pin("op:Sigmoid", "cpu").unwrap();
    assert_eq!(layout(&run(&pinned).unwrap()), "picky:0 Relu Neg Tanh Mul Add | cpu:0 Sigmoid | picky:0 Mul");
    let by_name = config("cpu", &[&picky(&[])]).pin("Relu", "picky").unwrap().pin("op:Relu", "cpu").unwrap();
    assert!(layout(&run(&by_name).unwrap()).starts_with("picky:0 Relu | cpu:0"));
    let impossible = config("cpu", &[&picky(&["Relu"])]).pin("op:Relu", "picky").unwrap();
    assert!(run(&impossible).unwrap_err().to_string().contains("pinned: picky:0: no Relu"));
}

#[test]
fn a_given_back_end_replaces_the_built_in_one_of_its_name() {
    let plan = run(&config("cuda", &[&StandIn { name: "cuda", ..picky(&["Relu"]) }])).unwrap();
    assert!(layout(&plan).starts_with("cpu:0 Relu | cuda:0"));
}

#[test]
fn by_default_real_hardware_counts_once_and_software_not_at_all() {
    let backends = [
        &StandIn { software: true, ..StandIn::named("emulator") },
        &picky(&[]),
        &StandIn { name: "twin", ..picky(&[]) },
    ];
    let found = Machine::new(&config("", &backends)).accelerators();
    let stand_ins = found.iter().filter(|device| device.info().name == "stand-in");
    assert_eq!(stand_ins.map(|device| device.id().to_string()).collect::<Vec<_>>(), ["picky:0"]);
}

#[test]
fn a_selector_may_be_a_score_a_device_or_a_sub_device() {
    let mut config = config("", &[&picky(&[])]);
    config.devices = vec![Selector::scored(|device| (device.id().backend == "picky").then_some(1))];
    assert!(layout(&run(&config).unwrap()).starts_with("picky:0"));

    let part = Machine::new(&config).host().unwrap().split(&Split::Equally(1)).unwrap().remove(0);
    config.devices = vec![part.into()];
    assert!(layout(&run(&config).unwrap()).starts_with("cpu:0.0"));

    config = config.on("cpu:0.0").unwrap();
    assert!(matches!(run(&config), Err(abreast::Error::NoDevice { .. })));
    config.splits.push(("cpu".parse().unwrap(), "counts:1".parse().unwrap()));
    assert!(layout(&run(&config).unwrap()).starts_with("cpu:0.0"));
}

#[test]
fn every_name_in_a_plan_can_be_pinned() {
    let bytes = model(&[(DataType::F32, &[4, 4])], |b, x| {
        let product = b.matmul(x[0], x[0], false, false)?;
        Ok(vec![b.add(Unary::Tanh, &[product])?, b.scaled(x[0], 1.0)?])
    });
    let (model, device) = (Model::from_bytes(bytes).unwrap(), picky(&[]));
    let plan = |mut config: Config| {
        config.precision = abreast::Precision::F16;
        Session::with_config(&model, &config).unwrap().plan([("input_0", crate::support::wavy(&[4, 4], 1.0))]).unwrap()
    };
    let names: Vec<_> = plan(config("picky", &[&device])).nodes.into_iter().map(|node| node.name).collect();
    assert!(names.iter().any(|name| name.ends_with("#2")), "{names:?}");
    for name in names {
        let nodes = plan(config("picky", &[&device]).pin(&name, "cpu").unwrap()).nodes;
        assert_eq!(nodes.iter().find(|node| node.name == name).unwrap().device.to_string(), "cpu:0", "{name}");
    }
}

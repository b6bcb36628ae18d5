//! Graphs split between the CPU and another device.

use abreast::graph::onnx;
use abreast::{Config, Device, Machine, Model, Session, Value};
use abreast_conformance::GraphCase;
use libtest_mimic::{Failed, Trial};

use crate::Bench;

pub fn trials(bench: &Bench, backend: &'static str) -> Vec<Trial> {
    let trial = |seed: u64| {
        let machine = bench.machine.clone();
        bench.on(backend, &format!("splits::random_placement_{seed}"), move |device| {
            random_placement(&machine, &device, seed)
        })
    };
    (0..if bench.is_too_slow_on(backend) { 3 } else { 20 }).map(trial).collect()
}

fn random_placement(machine: &Machine, device: &Device, seed: u64) -> Result<(), Failed> {
    let sample = GraphCase::random_graph(seed).sample()?;
    let model = Model::from_bytes(onnx::export(&sample.graph)?)?;
    let (mut config, mut random) = (Config::default().on(&device.id().to_string())?, fastrand::Rng::with_seed(seed));
    for node in model.nodes().iter().filter(|_| random.bool()) {
        config = config.pin(&node.name, "cpu")?;
    }
    let session = Session::on_machine(&model, &config, machine)?;
    let expected: Vec<Value> = sample.graph.evaluate(&sample.inputs)?.into_iter().map(Value::from).collect();
    // Twice, since the second run reuses the first's buffers.
    for _ in 0..2 {
        let outputs = session.run(model.inputs().iter().map(|port| &port.name).zip(sample.inputs.clone()))?;
        sample.tolerance.compare(outputs.values(), &expected)?;
        for node in outputs.plan().nodes.iter().filter(|node| !node.sources.is_empty()) {
            let is_pinned = config.pins.iter().any(|(pattern, _)| *pattern == node.sources[0][..].into());
            assert_eq!(node.device.backend == "cpu", is_pinned, "{node:?}");
        }
    }
    Ok(())
}

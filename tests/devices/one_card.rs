//! A GPU that CUDA, Vulkan and OpenCL all reach is known as one card, and one model runs across all three.

use std::path::Path;

use abreast::{Config, Device, Machine, Model, Session};
use abreast_conformance::OnnxCase;
use libtest_mimic::{Failed, Trial};

use crate::Bench;

/// How often the model goes round the devices.
const LAPS: usize = 2;

pub fn trials(bench: &Bench) -> Vec<Trial> {
    // Found by name, since the test is of what the UUIDs say.
    let same_product = |card: &Device, backend: &str| -> Option<Vec<Device>> {
        let devices = bench.machine.select(&backend.parse().ok()?).ok()?;
        let alike: Vec<_> = devices.into_iter().filter(|other| other.info().name == card.info().name).collect();
        (!alike.is_empty()).then_some(alike)
    };
    let others = bench
        .device("cuda")
        .and_then(|card| Some((same_product(&card, "vulkan")?, same_product(&card, "opencl")?, card)));
    let trial = |model: &str| {
        let (machine, others) = (bench.machine.clone(), others.clone());
        let folder = bench.data.as_ref().map(|data| data.join("models").join(model));
        let can_run = folder.is_some() && others.is_some();
        let test = move || {
            let (vulkan, opencl, card) = others.ok_or("there is no such card")?;
            let ways = [card.clone(), same_card(&card, vulkan)?, same_card(&card, opencl)?];
            let counted =
                machine.accelerators().into_iter().filter(|device| ways.iter().any(|way| way.id() == device.id()));
            assert_eq!(counted.map(|device| device.id().clone()).collect::<Vec<_>>(), [card.id().clone()]);
            across(&folder.ok_or("there is no test data")?, &machine, &[&ways[..], &[machine.host()?]].concat())
        };
        Trial::test(format!("one_card::{model}"), test).with_ignored_flag(!can_run)
    };
    ["minilm", "pp-ocr"].map(trial).into()
}

fn same_card(card: &Device, candidates: Vec<Device>) -> Result<Device, Failed> {
    match &candidates.iter().filter(|other| card.is_same_hardware(other)).collect::<Vec<_>>()[..] {
        &[only] => Ok(only.clone()),
        found => Err(format!("{card:?} is {} of {candidates:?}", found.len()).into()),
    }
}

/// Pins runs of the model's nodes to each device in turn.
fn across(folder: &Path, machine: &Machine, devices: &[Device]) -> Result<(), Failed> {
    let case = OnnxCase::load(folder)?;
    let model = Model::from(case.program.clone());
    let ids: Vec<String> = devices.iter().map(|device| device.id().to_string()).collect();
    let mut config = Config::default().on(&ids.join(","))?;
    let heavy: Vec<_> = model.nodes().iter().filter(|node| ["MatMul", "Conv"].contains(&&node.op_type[..])).collect();
    for (position, node) in heavy.iter().enumerate() {
        config = config.pin(&node.name, &ids[position * LAPS * ids.len() / heavy.len() % ids.len()])?;
    }
    let session = Session::on_machine(&model, &config, machine)?;
    for set in case.sets {
        let outputs = session.run(model.inputs().iter().map(|port| &port.name).zip(set.inputs))?;
        case.tolerance.compare(outputs.values(), &set.outputs)?;
        let plan = outputs.plan();
        assert_eq!(plan.nodes_by_device().len(), devices.len(), "{:?}", plan.nodes_by_device());
    }
    Ok(())
}

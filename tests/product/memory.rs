//! Models that don't fit on one device.

use std::sync::atomic::Ordering::SeqCst;

use abreast::{Policy, Session};

use crate::stand_in::{StandIn, config};
use crate::support::{Example, dense_layers, layout, wavy};
use crate::text_model::{graph, nodes};

const MIB: u64 = 1 << 20;

/// Eight layers, with a mebibyte of weights each.
fn large() -> Example {
    Example::new(&[4, 512], |b, x| dense_layers(b, x, 512, 8))
}

#[test]
fn a_model_over_the_limit_is_split_once_for_each_device() {
    let (example, [small, other]) = (large(), ["small", "other"].map(StandIn::named));
    let mut config = config("small,other", &[&small, &other]);
    config.memory_limits = vec![("small".parse().unwrap(), 7 * MIB / 2), ("other".parse().unwrap(), 5 * MIB / 2)];
    let plan = example.run(&Session::with_config(&example.model, &config).unwrap()).unwrap().plan();
    let layers = |count: usize| " MatMul Tanh".repeat(count);
    assert_eq!(layout(&plan), format!("small:0{} | other:0{} | cpu:0{}", layers(3), layers(2), layers(3)));
    assert_eq!(plan.nodes[6].declined.values().collect::<Vec<_>>(), ["no room in its 3.5 MiB of memory"]);

    config.fallback = false;
    let error = example.run(&Session::with_config(&example.model, &config).unwrap()).unwrap_err();
    assert!(error.to_string().contains("other:0: no room in its 2.5 MiB"), "{error}");
}

#[test]
fn the_limit_holds_while_measuring_too() {
    for policy in [Policy::Latency, Policy::Throughput] {
        let (example, [small, other]) = (large(), ["small", "other"].map(StandIn::named));
        let mut config = config("small,other", &[&small, &other]);
        (config.policy, config.fallback) = (Some(policy), false);
        config.memory_limits = vec![("npu".parse().unwrap(), 6 * MIB)];
        let session = Session::with_config(&example.model, &config).unwrap();
        for outputs in session.stream([(); 8].map(|()| example.inputs())) {
            example.assert_right(outputs.unwrap().tensor("y").unwrap());
        }
        assert!([small, other].iter().all(|device| (MIB..=6 * MIB).contains(&device.state.most_bytes.load(SeqCst))));
    }
}

#[test]
fn a_device_that_runs_out_of_memory_keeps_what_fits() {
    let (example, small) = (large(), StandIn { memory: 5 * MIB, ..StandIn::named("small") });
    let plan = example.run(&Session::with_config(&example.model, &config("small", &[&small])).unwrap()).unwrap().plan();
    assert!(plan.partitions.len() == 2 && plan.partitions[0].nodes.len() >= 6 && plan.events.is_empty(), "{plan:?}");
}

#[test]
fn a_device_that_has_room_for_the_weights_but_not_for_a_run_keeps_what_fits() {
    let example = Example::new(&[256, 512], |b, x| dense_layers(b, x, 512, 8));
    let small = StandIn { memory: 8 * MIB + MIB / 2, ..StandIn::named("small") };
    let plan = example.run(&Session::with_config(&example.model, &config("small", &[&small])).unwrap()).unwrap().plan();
    assert!(plan.partitions.len() == 2 && plan.partitions[0].nodes.len() >= 6 && plan.events.is_empty(), "{plan:?}");
}

#[test]
fn a_larger_shape_makes_room_by_dropping_the_plans_that_fitted() {
    let weights = ["a", "b", "c", "d"].map(|name| (name.to_owned(), wavy(&[512, 512], 0.1)));
    let layers = nodes("p = MatMul x a; q = MatMul p b; r = MatMul q c; y = MatMul r d");
    let model = graph("x", layers, "y").with_weights(&weights).into_model();
    let small = StandIn::named("small");
    let mut config = config("small", &[&small]);
    config.memory_limits = vec![("small".parse().unwrap(), 9 * MIB / 2)];
    let session = Session::with_config(&model, &config).unwrap();
    let layout_for = |rows| layout(&session.run([("x", wavy(&[rows, 512], 1.0))]).unwrap().plan());
    assert_eq!(layout_for(2), "small:0 MatMul MatMul MatMul MatMul");
    assert_eq!([100, 2].map(layout_for), ["small:0 MatMul MatMul MatMul | cpu:0 MatMul"; 2]);
    assert!(small.state.most_bytes.load(SeqCst) <= 9 * MIB / 2);
}

//! The latency policy, on stand-in devices of known costs.

use std::sync::atomic::Ordering::SeqCst;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use abreast::graph::ops::{Binary, Unary};
use abreast::{Config, Model, Policy, Progress, Session};

use crate::stand_in::{StandIn, config, off_by};
use crate::support::{CONFIGS, Example, chain, dense_layers, layout, wavy};

const fn ms(count: u64) -> Duration {
    Duration::from_millis(count)
}

fn by_latency(devices: &str, stand_ins: &[&StandIn]) -> Config {
    let mut config = config(devices, stand_ins);
    config.policy = Some(Policy::Latency);
    config
}

fn fast_and_slow() -> (StandIn, StandIn) {
    (StandIn { delay: |_| ms(1), ..StandIn::named("fast") }, StandIn { delay: |_| ms(6), ..StandIn::named("slow") })
}

#[test]
fn the_faster_device_wins_whatever_the_order_and_the_plan_says_by_how_much() {
    let ((fast, slow), example) = (fast_and_slow(), Example::chain([Unary::Tanh, Unary::Sin, Unary::Neg]));
    let session = Session::with_config(&example.model, &by_latency("slow,fast", &[&fast, &slow])).unwrap();
    let plan = example.run(&session).unwrap().plan();
    assert_eq!(layout(&plan), "fast:0 Tanh Sin Neg");
    let answer = plan.nodes[0].declined.values().next().unwrap();
    assert!(answer.starts_with("supported, but ") && answer.contains("× slower"), "{answer}");
    let timed: Vec<_> = plan.timings.iter().map(|timing| (timing.placement.as_str(), timing.chosen)).collect();
    assert_eq!(timed, [("slow:0", false), ("fast:0", true)]);
}

#[test]
fn cheap_operators_that_alternate_stay_on_one_device() {
    let picky = StandIn { declines: &["Sin"], launch: Duration::from_micros(1), ..StandIn::named("picky") };
    let example = Example::chain([Unary::Tanh, Unary::Sin].repeat(20));
    for devices in ["picky,cpu", "picky"] {
        let session = Session::with_config(&example.model, &by_latency(devices, &[&picky])).unwrap();
        assert_eq!(example.run(&session).unwrap().plan().partitions.len(), 1);
    }
    let by_priority = Session::with_config(&example.model, &config("picky", &[&picky])).unwrap();
    assert_eq!(example.run(&by_priority).unwrap().plan().partitions.len(), 40);
}

#[test]
fn each_device_gets_the_part_that_it_is_good_at() {
    let early = StandIn { delay: |node| ms(if node.op.name() == "Sin" { 12 } else { 1 }), ..StandIn::named("early") };
    let late = StandIn { delay: |node| ms(if node.op.name() == "Tanh" { 12 } else { 1 }), ..StandIn::named("late") };
    let example = Example::chain([Unary::Tanh, Unary::Tanh, Unary::Sin, Unary::Sin]);
    let session = Session::with_config(&example.model, &by_latency("late,early", &[&early, &late])).unwrap();
    assert_eq!(layout(&example.run(&session).unwrap().plan()), "early:0 Tanh Tanh | late:0 Sin Sin");
}

#[test]
fn branches_run_side_by_side_unless_the_devices_are_one_card() {
    let example = Example::new(&[16], |b, x| {
        let stem = b.add(Unary::Neg, &[x])?;
        let branches = [chain(b, stem, [Unary::Tanh; 3])?, chain(b, stem, [Unary::Sin; 3])?];
        b.add(Binary::Add, &branches)
    });
    for uuid in [None, Some(7)] {
        let delay = |node: &abreast::graph::Node| ms(if matches!(node.op.name(), "Tanh" | "Sin") { 10 } else { 0 });
        let [left, right] = ["left", "right"].map(|name| StandIn { delay, uuid, ..StandIn::named(name) });
        let session = Session::with_config(&example.model, &by_latency("left,right", &[&left, &right])).unwrap();
        let plan = example.run(&session).unwrap().plan();
        let quickest = (0..5).map(|_| example.run(&session).unwrap().elapsed()).min().unwrap();
        let is_spread = plan.partitions[0].concurrent && quickest < ms(50);
        assert_eq!(
            (is_spread, plan.nodes_by_device().len()),
            (uuid.is_none(), 2 - usize::from(uuid.is_some())),
            "{plan:?}"
        );
    }
}

#[test]
fn one_device_is_not_measured() {
    let ((fast, _), example) = (fast_and_slow(), Example::chain([Unary::Tanh]));
    let session = Session::with_config(&example.model, &by_latency("fast", &[&fast])).unwrap();
    example.run(&session).unwrap();
    assert_eq!(
        (session.statistics().measured, fast.state.runs.load(SeqCst), fast.state.compiles.load(SeqCst)),
        (0, 1, 1)
    );
}

#[test]
fn a_hopeless_device_never_runs_the_whole_model() {
    let slow = StandIn { delay: |_| ms(40), ..StandIn::named("slow") };
    let example = Example::new(&[64, 256], |b, x| dense_layers(b, x, 256, 10));
    let session = Session::with_config(&example.model, &by_latency("slow,cpu", &[&slow])).unwrap();
    let plan = example.run(&session).unwrap().plan();
    assert_eq!(plan.timings.iter().map(|timing| &timing.placement).collect::<Vec<_>>(), ["cpu:0"]);
    assert!(plan.nodes[0].declined.values().all(|answer| answer.starts_with("supported, but")), "{plan:?}");
}

#[test]
fn a_spent_budget_ends_measuring_and_the_listener_hears_of_each_step() {
    let ((fast, slow), example) = (fast_and_slow(), Example::chain([Unary::Tanh, Unary::Sin]));
    let (mut config, heard) = (by_latency("slow,fast", &[&fast, &slow]), Arc::new(Mutex::new(Vec::new())));
    let listener = heard.clone();
    config.measuring_budget = ms(1);
    config.progress = Some(Arc::new(move |progress| {
        listener
            .lock()
            .unwrap()
            .push(if let Progress::Step { doing, .. } = progress { doing } else { "done" }.to_owned());
    }));
    let plan = example.run(&Session::with_config(&example.model, &config).unwrap()).unwrap().plan();
    assert!(
        plan.timings.len() == 1 && plan.nodes[0].declined.values().all(|answer| answer.contains("ran out")),
        "{plan:?}"
    );
    let heard = heard.lock().unwrap();
    assert!(heard.contains(&"timing slow:0".into()) && heard.ends_with(&["done".into()]), "{heard:?}");
}

#[test]
fn measurements_serve_similar_shapes_and_later_sessions() {
    let ((fast, slow), cache) = (fast_and_slow(), tempfile::tempdir().unwrap());
    let (model, mut config) =
        (Model::load(format!("{CONFIGS}/digits.onnx")).unwrap(), by_latency("slow,fast", &[&fast, &slow]));
    config.cache_dir = Some(cache.path().into());
    let measured_after = |batches: &[usize]| {
        let session = Session::with_config(&model, &config).unwrap();
        for &batch in batches {
            let plan = session.run([("image", wavy(&[batch, 1, 8, 8], 1.0))]).unwrap().plan();
            assert!(plan.nodes.iter().all(|node| node.device.backend == "fast"));
        }
        session.statistics().measured
    };
    assert_eq!(measured_after(&[10, 11, 12, 7, 20, 30]), 1);
    assert_eq!(measured_after(&[9, 25]), 0);
    assert_eq!(measured_after(&[200]), 1);
}

#[test]
fn ten_thousand_nodes_are_planned_within_a_second() {
    let picky = StandIn { declines: &["Sin"], ..StandIn::named("picky") };
    let example = Example::chain([[Unary::Tanh; 50], [Unary::Sin; 50]].concat().repeat(100));
    let cache = tempfile::tempdir().unwrap();
    let mut config = by_latency("picky,cpu", &[&picky]);
    config.cache_dir = Some(cache.path().into());
    let plan = || {
        let started = Instant::now();
        let session = Session::with_config(&example.model, &config).unwrap();
        assert_eq!(session.plan(example.inputs()).unwrap().nodes.len(), 10_000);
        started.elapsed()
    };
    // The first measures. Other tests share the cores, so the best of the rest counts.
    let took = (0..4).map(|_| plan()).skip(1).min().unwrap();
    println!("planning took {took:?}");
    assert!(took < ms(1000));
}

#[test]
fn a_device_that_disagrees_with_the_cpu_is_dropped_however_fast_it_is() {
    let (wrong, (_, slow)) = (off_by(1.01, |graph, node| graph[node].op.name() == "Sin"), fast_and_slow());
    let example = Example::chain([Unary::Tanh, Unary::Sin, Unary::Neg]);
    for policy in [Policy::Latency, Policy::Throughput] {
        let mut config = config("device,slow", &[&wrong, &slow]);
        config.policy = Some(policy);
        let plan = example.run(&Session::with_config(&example.model, &config).unwrap()).unwrap().plan();
        assert_eq!(layout(&plan), "slow:0 Tanh Sin Neg");
        let answers: Vec<_> = plan.nodes[0].declined.values().collect();
        assert_eq!(answers, ["its results differ from cpu:0's, from node \"Sin_1\" (Sin) on"]);
    }
}

#[test]
fn a_device_is_kept_if_only_its_rounding_is_magnified() {
    let (rounding, (_, slow)) = (off_by(1.0 - 1e-6, |graph, node| graph[node].op.name() == "Abs"), fast_and_slow());
    let example = Example::chain([Unary::Sign, Unary::Abs, Unary::Floor]);
    let session = Session::with_config(&example.model, &by_latency("slow,device", &[&rounding, &slow])).unwrap();
    assert_eq!(layout(&session.plan(example.inputs()).unwrap()), "device:0 Sign Abs Floor");
}

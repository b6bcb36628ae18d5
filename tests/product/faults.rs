//! Devices that fail to compile, fail in a run, or never finish.

use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;
use std::time::{Duration, Instant};

use abreast::graph::ops::{Binary, Unary};
use abreast::hal::Error;
use abreast::{Policy, Session};

use crate::stand_in::{StandIn, config};
use crate::support::{Example, chain, layout};

fn lost() -> Error {
    Error::DeviceLost("it fell off the bus".into())
}

#[test]
fn a_partition_that_fails_to_compile_goes_to_the_next_device_and_the_plan_says_so() {
    let tamper = |graph: &abreast::graph::Graph| match graph.nodes().iter().any(|node| node.op.name() == "Cos") {
        true => Err(Error::Compile { log: "internal error\n  in pass 7".into() }),
        false => Ok(graph.clone()),
    };
    let first = StandIn { declines: &["Sin"], tamper: Some(Arc::new(tamper)), ..StandIn::named("first") };
    let (second, example) =
        (StandIn::named("second"), Example::chain([Unary::Tanh, Unary::Sin, Unary::Cos, Unary::Neg]));
    let session = Session::with_config(&example.model, &config("first,second", &[&first, &second])).unwrap();
    let plan = example.run(&session).unwrap().plan();
    assert_eq!(layout(&plan), "first:0 Tanh | second:0 Sin Cos Neg");
    assert_eq!(plan.nodes[3].declined.values().collect::<Vec<_>>(), ["failed to compile: internal error in pass 7"]);
    assert_eq!(first.state.compiles.load(SeqCst), 2, "what had compiled is kept");

    let mut alone = config("first", &[&StandIn { declines: &[], ..first }]);
    alone.fallback = false;
    let error = example.run(&Session::with_config(&example.model, &alone).unwrap()).unwrap_err();
    assert!(error.to_string().contains("first:0: failed to compile: internal error"), "{error}");
}

#[test]
fn partitions_compile_at_the_same_time() {
    let arrived = Arc::new(std::sync::atomic::AtomicUsize::new(0));
    let meet = move |graph: &abreast::graph::Graph| {
        arrived.fetch_add(1, SeqCst);
        eventually(|| arrived.load(SeqCst) == 2);
        Ok(graph.clone())
    };
    let device = StandIn { declines: &["Sin"], tamper: Some(Arc::new(meet)), ..StandIn::named("device") };
    let example = Example::chain([Unary::Tanh, Unary::Sin, Unary::Neg]);
    let session = Session::with_config(&example.model, &config("device", &[&device])).unwrap();
    assert_eq!(example.run(&session).unwrap().plan().partitions.len(), 3);
}

#[track_caller]
fn eventually(condition: impl Fn() -> bool) {
    let started = Instant::now();
    while !condition() {
        assert!(started.elapsed() < Duration::from_secs(20), "it never happened");
        std::thread::sleep(Duration::from_millis(1));
    }
}

#[test]
fn a_lost_device_is_replaced_within_the_request_and_reported_once() {
    let (device, example) = (StandIn::named("device"), Example::chain([Unary::Tanh, Unary::Sin]));
    let session = Session::with_config(&example.model, &config("device", &[&device])).unwrap();
    assert_eq!(layout(&example.run(&session).unwrap().plan()), "device:0 Tanh Sin");
    device.state.fail_from_now(lost());
    let plan = example.run(&session).unwrap().plan();
    assert_eq!((layout(&plan), plan.fallback_nodes), ("cpu:0 Tanh Sin".into(), 2));
    assert!(matches!(&plan.events[..], [event] if event.lost && event.cause.contains("fell off the bus")));
    assert!(plan.nodes[0].declined.values().all(|answer| answer.starts_with("failed in a run")));
    let calls = device.state.calls.load(SeqCst);
    assert!(example.run(&session).unwrap().events().is_empty() && device.state.calls.load(SeqCst) == calls);
}

#[test]
fn without_fallback_or_under_a_pin_a_failure_is_an_error_and_the_session_goes_on() {
    let (device, example) = (StandIn::named("device"), Example::chain([Unary::Tanh, Unary::Sin]));
    let mut strict = config("device,cpu", &[&device]);
    strict.fallback = false;
    for config in [strict, config("cpu", &[&device]).pin("op:Sin", "device").unwrap()] {
        let session = Session::with_config(&example.model, &config).unwrap();
        example.run(&session).unwrap();
        device.state.fail_from_now(lost());
        let error = example.run(&session).unwrap_err();
        assert!(error.is_run_failure() && error.to_string().starts_with("device:0: the device was lost"), "{error}");
        device.state.failure.lock().unwrap().take();
        example.run(&session).unwrap();
    }
}

#[test]
fn a_device_that_hangs_is_given_up_on_and_nothing_waits_for_it() {
    for fallback in [true, false] {
        let (device, example) = (StandIn::named("device"), Example::chain([Unary::Tanh]));
        let mut config = config("device", &[&device]);
        (config.timeout, config.fallback) = (Some(Duration::from_millis(30)), fallback);
        let session = Session::with_config(&example.model, &config).unwrap();
        device.state.hangs.store(true, SeqCst);
        let reported =
            example.run(&session).map_or_else(|error| error.to_string(), |outputs| outputs.events()[0].to_string());
        assert!(reported.contains("timed out") && reported.contains("placed again") == fallback, "{reported}");
        drop(session);
        assert!(device.state.live.load(SeqCst) > 0, "the work's memory must outlive it");
        device.state.hangs.store(false, SeqCst);
        eventually(|| device.state.live.load(SeqCst) == 0);
    }
}

#[test]
fn failing_each_call_in_turn_gives_no_wrong_result_no_hang_and_no_leak() {
    let example = Example::new(&[16], |b, x| {
        let branches = [chain(b, x, [Unary::Tanh, Unary::Sin, Unary::Tanh])?, chain(b, x, [Unary::Cos, Unary::Neg])?];
        b.add(Binary::Add, &branches)
    });
    let errors = [
        lost(),
        Error::Driver { call: "a call", message: "no".into() },
        Error::OutOfMemory { requested: 1 },
        Error::Timeout,
    ];
    for policy in [Policy::Priority, Policy::Latency, Policy::Throughput] {
        // Measuring repeats its calls hundreds of times, so only the first of those are all tried.
        let mut failing = 0;
        'calls: loop {
            for (error, fallback) in errors.iter().flat_map(|error| [(error, true), (error, false)]) {
                if policy != Policy::Priority && (failing + usize::from(fallback)) % 2 == 0 {
                    continue;
                }
                let is_unified = failing % 3 == 0 || policy == Policy::Priority && fallback;
                let device = StandIn { declines: &["Sin"], is_unified, ..StandIn::named("device") };
                let other = StandIn { is_unified, ..StandIn::named("other") };
                *device.state.failure.lock().unwrap() = Some((failing, error.clone()));
                let mut config = config("device,other", &[&device, &other]);
                (config.policy, config.fallback) = (Some(policy), fallback);
                let session = Session::with_config(&example.model, &config).unwrap();
                for _ in 0..2 {
                    let outcome = example.run(&session);
                    assert!(outcome.is_ok() || !fallback, "{policy:?}, call {failing}, {error}: {outcome:?}");
                }
                drop(session);
                eventually(|| device.state.live.load(SeqCst) + other.state.live.load(SeqCst) == 0);
                if device.state.calls.load(SeqCst) <= failing {
                    break 'calls;
                }
            }
            failing += if policy == Policy::Priority { 1 } else { 1 + failing / 6 };
        }
        assert!(failing > 20);
    }
}

#[test]
fn a_failure_on_one_side_of_a_concurrent_plan_releases_the_other() {
    let example = Example::new(&[16], |b, x| {
        let branches = [chain(b, x, [Unary::Tanh; 2])?, chain(b, x, [Unary::Sin; 2])?];
        b.add(Binary::Add, &branches)
    });
    for broken in 0..2 {
        let devices =
            ["left", "right"].map(|name| StandIn { delay: |_| Duration::from_millis(20), ..StandIn::named(name) });
        let mut config = config("left,right", &[&devices[0], &devices[1]]);
        config.policy = Some(Policy::Latency);
        let session = Session::with_config(&example.model, &config).unwrap();
        assert!(example.run(&session).unwrap().plan().partitions[0].concurrent);
        devices[broken].state.fail_from_now(lost());
        let plan = example.run(&session).unwrap().plan();
        assert!(
            plan.events.len() == 1 && plan.nodes.iter().all(|node| node.device.backend == devices[1 - broken].name)
        );
    }
}

//! The suite passes a sound device, and catches each way of breaking it.

mod attributes;
mod lists;
mod one_operator;
mod stand_in;

use std::sync::{Arc, Barrier};
use std::time::Duration;

use abreast_conformance::{Check, Outcome, checks, quick_checks};
use abreast_graph::{DataType, Tensor, f16};
use abreast_hal::{Caveat, Support};

use crate::stand_in::StandIn;

#[derive(Clone, Copy, Debug, PartialEq)]
enum Fault {
    None,
    /// It also warns that it loses NaN, which is no excuse for that.
    WrongValue,
    UnwrittenElement,
    Overrun,
    EarlyFence,
    DeclinesAll,
    /// Its results pass through `f16`.
    Half,
    /// It gives zero for NaN.
    LosesNan {
        admits_it: bool,
    },
}

impl Fault {
    fn spoil(self, result: &Tensor) -> Vec<u8> {
        let mut bytes = result.bytes().to_vec();
        let mut each_single = |change: fn(f32) -> f32| {
            for single in bytes.as_chunks_mut().0.iter_mut().filter(|_| result.dtype() == DataType::F32) {
                *single = change(f32::from_ne_bytes(*single)).to_ne_bytes();
            }
        };
        match self {
            Fault::Half => each_single(|x| f16::from_f32(x).into()),
            Fault::LosesNan { .. } => each_single(|x| if x.is_nan() { 0.0 } else { x }),
            // One part in about a hundred, in one element.
            Fault::WrongValue if result.dtype() == DataType::F32 => bytes[2] ^= 2,
            Fault::UnwrittenElement => bytes.truncate(bytes.len() - result.dtype().size()),
            Fault::Overrun => bytes.push(0),
            _ => {}
        }
        bytes
    }
}

/// A stand-in that runs the reference, but for its fault.
fn stand_in(fault: Fault) -> StandIn {
    let answer = if fault == Fault::DeclinesAll { Support::No("it is shy".into()) } else { Support::Yes };
    let caveat = match fault {
        Fault::LosesNan { admits_it: true } | Fault::WrongValue => Caveat::LosesNan,
        _ => Caveat::Other("NaN may be lost".into()),
    };
    StandIn {
        supports: Arc::new(move |_, _| answer.clone()),
        caveats: vec![caveat],
        compute: Arc::new(move |graph, inputs| Ok(graph.evaluate(inputs)?.iter().map(|x| fault.spoil(x)).collect())),
        signals_early: fault == Fault::EarlyFence,
        ..StandIn::sound()
    }
}

fn check_named(name: &str) -> Check {
    checks().into_iter().find(|check| check.name == name).unwrap_or_else(|| panic!("there is no {name}"))
}

fn outcomes(fault: Fault, wanted: impl Fn(&str) -> bool) -> Vec<(String, Outcome)> {
    let device = stand_in(fault).into_device();
    let chosen = quick_checks().into_iter().filter(|check| wanted(&check.name));
    chosen.map(|check| (check.name.clone(), check.run(&device))).collect()
}

#[test]
fn a_sound_device_passes_all_that_it_offers() {
    let others =
        outcomes(Fault::None, |_| true).into_iter().filter(|(_, outcome)| !matches!(outcome, Outcome::Passed(_)));
    let (names, outcomes): (Vec<_>, Vec<_>) = others.unzip();
    let optional = ["sub_devices", "_maps", "imported_memory", "times_its_work", "blobs", "leaks", "kernel"];
    let hand_overs = ["shareable_memory", "exported_", "progress_orders", "aliased_", "in_place"];
    let is_optional = |name: &String| optional.iter().chain(&hand_overs).any(|part| name.contains(part));
    assert!(names.iter().all(is_optional), "{names:?}: {outcomes:?}");
    assert!(outcomes.iter().all(|outcome| matches!(outcome, Outcome::Unsupported(_))), "{outcomes:?}");
}

#[test]
fn each_fault_is_caught() {
    let cases = [
        (Fault::WrongValue, "op/MatMul/aligned/float32", "at element 0"),
        (Fault::UnwrittenElement, "op/MatMul/aligned/float32", "left unwritten"),
        (Fault::UnwrittenElement, "op/Less/odd/float32", "left unwritten"),
        (Fault::Overrun, "op/MatMul/aligned/float32", "wrote outside an output"),
        (Fault::EarlyFence, "a_fence_ends_with_its_work", "should be 16"),
    ];
    for (fault, check, symptom) in cases {
        let found = outcomes(fault, |name| name == check);
        assert!(
            matches!(&found[..], [(_, Outcome::Failed(reason))] if reason.contains(symptom)),
            "{fault:?}: {found:?}"
        );
    }
}

#[test]
fn declining_is_neither_a_pass_nor_a_failure() {
    for (name, outcome) in outcomes(Fault::DeclinesAll, |name| name.starts_with("op/")) {
        assert!(
            matches!(&outcome, Outcome::Unsupported(reason) if reason.contains("it is shy")),
            "{name}: {outcome:?}"
        );
    }
}

#[test]
fn only_rounding_and_an_admitted_loss_of_nan_are_forgiven() {
    let (as_it_is, in_half): (fn(Check) -> Check, _) = (|check| check, Check::in_half_precision as fn(_) -> _);
    let cases = [
        (Fault::Half, as_it_is, "op/MatMul/aligned/float32", "Failed"),
        (Fault::Half, in_half, "op/MatMul/aligned/float32", "Passed"),
        (Fault::Half, in_half, "trap/activations_saturate", "beyond f16"),
        (Fault::WrongValue, in_half, "op/Sqrt/odd/float32", "Failed"),
        (Fault::Overrun, in_half, "trap/activations_saturate", "Failed"),
        (Fault::LosesNan { admits_it: true }, as_it_is, "trap/infinite_extrema", "warns: NaN may be lost"),
        (Fault::WrongValue, as_it_is, "trap/softmax_of_large_logits_and_nan", "Failed"),
        (Fault::LosesNan { admits_it: false }, in_half, "trap/infinite_extrema", "Failed"),
    ];
    for (fault, precision, name, expected) in cases {
        let outcome = format!("{:?}", precision(check_named(name)).run(&stand_in(fault).into_device()));
        assert!(outcome.contains(expected), "{fault:?}, {name}: {outcome}");
    }
}

#[test]
fn a_check_that_hangs_fails_and_so_do_the_devices_later_ones() {
    let release = Arc::new(Barrier::new(2));
    let held = release.clone();
    let supports = move |_: &_, _| {
        held.wait();
        Support::No("it woke up".into())
    };
    let device = StandIn { supports: Arc::new(supports), ..StandIn::sound() }.into_device();
    let hanging = check_named("op/Relu/odd/float32").with_timeout(Duration::from_millis(50));
    assert_eq!(hanging.run(&device), Outcome::Failed("it did not finish within 50ms".into()));

    let next = check_named("op/Add/odd/float32");
    assert!(matches!(next.run(&device), Outcome::Failed(why) if why.ends_with("hangs in op/Relu/odd/float32")));
    assert!(matches!(next.run(&StandIn::sound().into_device()), Outcome::Passed(_)));
    release.wait();
}

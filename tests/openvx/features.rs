//! What the suite doesn't ask: the driver's log and timers, its shaders, and the NNA's own calls.

use std::process::Command;

use abreast::graph::ops::{Binary, Conv, Pool, PoolKind, Unary, Window};
use abreast::graph::{Builder, Graph};
use abreast::hal::{self, Device, MemoryKind, Support};
use abreast::{DataType, Tensor, TensorType};
use abreast_conformance::{Outcome, Tolerance, check_graph};
use libtest_mimic::Trial;

use crate::sweep::noise;
use crate::{Verdict, open, settings};

pub fn trials() -> Vec<Trial> {
    type Test = (&'static str, fn() -> Verdict);
    let tests: [Test; _] = [
        ("dialects_go_by_vendor_id", dialects),
        ("a_small_graph", small_graph),
        ("a_small_graph_with_the_shaders_on", with_shaders),
        ("a_max_pool_one_element_wide", narrow_pool),
        ("layers_are_timed", timers),
        ("a_trial_verify_narrows_the_rules_and_gives_the_drivers_log", log),
        ("the_emulator_is_refused_more_than_it_holds", full_memory),
        ("nna_options_reach_the_driver", nna_options),
        ("leaving_out_a_flush_or_an_invalidate_fails", coherence),
    ];
    tests.map(|(name, test)| Trial::test(format!("features::{name}"), test)).into()
}

/// Whether the tests whose names contain `filter` pass in a new process, since drivers read their variables once.
fn passes(filter: &str, adjust: impl FnOnce(&mut Command) -> &mut Command) -> Verdict<bool> {
    let output = adjust(Command::new(std::env::current_exe()?).args(["--exact", filter])).output()?;
    let report = String::from_utf8_lossy(&output.stdout);
    assert!(report.contains("test result") && !report.contains("0 passed; 0 failed"), "{report}");
    Ok(output.status.success())
}

fn dialects() -> Verdict {
    let expected = [
        ("vivante", "Vivante", "Vivante"),
        ("standard", "Vivante", "standard"),
        ("nna", "NNA", "NNA"),
        ("mivisionx", "MIVisionX", "MIVisionX"),
    ];
    for (name, dialect, layers) in expected {
        let device = open(&settings(name))?;
        let info = device.info();
        assert_eq!((&info.details["dialect"][..], &info.details["layers"][..], info.software), (dialect, layers, true));
    }
    Ok(())
}

/// A convolution, an activation, and a scale and shift for each channel.
fn sample() -> Verdict<(Graph, Tensor)> {
    let (mut builder, random) = (Builder::new(), &mut fastrand::Rng::with_seed(0));
    let input = noise(&[1, 2, 6, 6], random)?;
    let operands = [builder.input(input.ty().clone())?, builder.constant(noise(&[3, 2, 3, 3], random)?)];
    let mut value = builder.add(Conv { window: Window::new(&[3, 3]), groups: 1 }, &operands)?;
    value = builder.add(Unary::Relu, &[value])?;
    for op in [Binary::Mul, Binary::Add] {
        let by_channel = builder.constant(noise(&[3, 1, 1], random)?);
        value = builder.add(op, &[value, by_channel])?;
    }
    Ok((builder.finish(&[value])?, input))
}

fn gets_the_sample_right(device: &Device) -> Verdict {
    let (graph, input) = sample()?;
    let outcome = check_graph(device, &graph, &[input], Tolerance::each(1e-4, 1e-5));
    if matches!(outcome, Outcome::Passed(_)) { Ok(()) } else { Err(format!("{outcome:?}").into()) }
}

fn small_graph() -> Verdict {
    let mut settings = settings("vivante");
    settings.options.insert("schedule".into(), "true".into());
    gets_the_sample_right(&open(&settings)?)
}

fn with_shaders() -> Verdict {
    assert!(passes("features::a_small_graph", |command| command.env_remove("VIV_VX_ENABLE_SHADER"))?);
    Ok(())
}

/// One of Vivante's rewrites makes this pool write out of bounds.
fn narrow_pool() -> Verdict {
    let (mut builder, input) = (Builder::new(), noise(&[1, 3, 7, 1], &mut fastrand::Rng::with_seed(0))?);
    let window =
        Window { strides: vec![1, 2], pads_before: vec![1, 0], pads_after: vec![1, 0], ..Window::new(&[3, 1]) };
    let x = builder.input(input.ty().clone())?;
    let y = builder.add(Pool { kind: PoolKind::Max, window, ceil: false }, &[x])?;
    let outcome = check_graph(&open(&settings("vivante"))?, &builder.finish(&[y])?, &[input], Tolerance::default());
    assert!(matches!(outcome, Outcome::Passed(_)), "{outcome:?}");
    Ok(())
}

/// VeriSilicon's driver leaves its nodes' counters at zero, which is no profile.
fn timers() -> Verdict {
    let profile = |dialect| -> Verdict<_> {
        let (device, (graph, input)) = (open(&settings(dialect))?, sample()?);
        let executable = device.compile(&graph)?;
        let output = device.allocate(executable.outputs()[0].bytes(), MemoryKind::Device)?;
        Ok(executable.profile(&[device.upload(&input)?], &[output]))
    };
    assert!(matches!(profile("vivante")?, Err(hal::Error::Unsupported(_))));
    let steps: Vec<_> = profile("nna")??.into_iter().map(|step| (step.label, step.duration.as_nanos())).collect();
    assert_eq!(steps, ["convolution", "activation", "arithmetic", "arithmetic"].map(|label| (label.to_owned(), 1000)));
    Ok(())
}

/// A driver's own words about a failure reach the plan.
fn log() -> Verdict {
    let (device, mut builder) = (open(&settings("mivisionx"))?, Builder::new());
    let x = builder.input(TensorType::new(DataType::F16, [4]))?;
    let y = builder.add(Unary::Sigmoid, &[x])?;
    let answer = device.supports(&builder.finish(&[y])?, 0);
    assert!(matches!(&answer, Support::No(reason) if reason.starts_with("its driver refuses it")), "{answer:?}");
    assert!(
        matches!(&answer, Support::No(reason) if reason.contains("vxActivationLayer failed") && reason.contains("no sigmoid in float16")),
        "{answer:?}"
    );
    Ok(())
}

/// The emulator has 307 MiB, and often crashes if it is asked for more.
fn full_memory() -> Verdict {
    let (device, other) = (open(&settings("vivante"))?, open(&settings("standard"))?);
    let relu = |mebibytes: usize| -> Verdict<Graph> {
        let mut builder = Builder::new();
        let x = builder.input(TensorType::new(DataType::F32, [mebibytes, 1024, 256]))?;
        let y = builder.add(Unary::Relu, &[x])?;
        Ok(builder.finish(&[y])?)
    };
    let no_room = Support::No("no room in its memory".into());
    assert_eq!(device.supports(&relu(300)?, 0), no_room);

    let (graph, asked_later) = (relu(31)?, relu(30)?);
    let held = [device.compile(&graph)?, other.compile(&graph)?];
    assert!(matches!(device.compile(&graph), Err(hal::Error::OutOfMemory { .. })));
    assert_eq!(device.supports(&asked_later, 0), no_room);
    drop(held);
    assert_eq!(device.supports(&asked_later, 0), Support::Yes);
    gets_the_sample_right(&device)
}

fn nna_options() -> Verdict {
    let mut settings = settings("nna");
    let options = [("frequency_mhz", "750"), ("timeout_ms", "6000"), ("schedule", "true")];
    settings.options.extend(options.map(|(name, value)| (name.into(), value.into())));
    let device = open(&settings)?;
    let info = device.info();
    assert_eq!(
        (info.max_clock_mhz, &info.details["timeout_ms"][..], &info.details["hardware_version"][..]),
        (Some(750), "6000", "0x20")
    );
    gets_the_sample_right(&device)?;
    assert!(matches!(device.allocate(1 << 30, MemoryKind::Device), Err(hal::Error::OutOfMemory { .. })));
    settings.options.insert("frequency_mhz".into(), "0".into());
    assert!(
        open(&settings).is_err_and(|error| error.to_string().contains("vxSetDeviceFreq failed: invalid parameters"))
    );
    Ok(())
}

fn coherence() -> Verdict {
    for ignored in ["nothing", "flush", "invalidate"] {
        let passed = passes("models::digits::nna", |command| command.env("TEST_NNA_IGNORES", ignored))?;
        assert_eq!(passed, ignored == "nothing", "with {ignored} left out");
    }
    Ok(())
}

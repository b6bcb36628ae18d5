//! The scheduler on real back ends. The tests run one at a time, since one of them needs two idle cores.
//!
//! It reads `ABREAST_TEST_DATA`, `ABREAST_TEST_FULL` and `ABREAST_REQUIRE_DRIVERS`, as `tests/devices` does.

use std::fs::File;
use std::path::{Path, PathBuf};
use std::thread;
use std::time::Instant;

use abreast::graph::ops::{Binary, Unary};
use abreast::graph::{Builder, onnx};
use abreast::{Compiled, Config, Machine, Model, Policy, Route, Session, Tensor, Value};
use abreast_conformance::{GraphCase, OnnxCase, is_required};
use libtest_mimic::{Arguments, Completion, Failed, Trial};

type Outcome = Result<(), Failed>;

const DIGITS: &str = "configs/digits.onnx";

fn config(devices: &str) -> abreast::Result<Config> {
    let mut config = Config::default().on(devices)?;
    config.cache_dir = Some(Path::new(env!("CARGO_TARGET_TMPDIR")).join("kernels"));
    Ok(config)
}

/// A test that is ignored if one of these back ends has no device, unless its driver is required.
fn on(backends: &[&str], name: impl Into<String>, body: impl FnOnce() -> Outcome + Send + 'static) -> Trial {
    let machine = Machine::new(&Config::default());
    let is_absent = |backend: &&str| backend.parse().is_ok_and(|selector| machine.select(&selector).is_err());
    Trial::test(name, body)
        .with_ignored_flag(backends.iter().any(|backend| is_absent(backend) && !is_required(backend)))
}

fn noise(shape: &[usize], size: f32) -> abreast::graph::Result<Tensor> {
    let mut random = fastrand::Rng::with_seed(0);
    Tensor::new(shape, (0..shape.iter().product()).map(|_| size * (random.f32() - 0.5)).collect())
}

fn two_heavy_branches() -> Result<(Model, Tensor), Failed> {
    let (mut builder, input) = (Builder::new(), noise(&[256, 384], 1.0)?);
    let x = builder.input(input.ty().clone())?;
    let stem = builder.add(Unary::Relu, &[x])?;
    let mut branches = [stem; 2];
    for _ in 0..8 {
        for (branch, size) in branches.iter_mut().zip([0.2, 0.3]) {
            let weights = builder.constant(noise(&[384, 384], size)?);
            *branch = builder
                .matmul(*branch, weights, false, false)
                .and_then(|product| builder.add(Unary::Tanh, &[product]))?;
        }
    }
    let sum = builder.add(Binary::Add, &branches)?;
    Ok((Model::from_graph(&builder.finish(&[sum])?, &["x"], &["y"])?, input))
}

/// How many times as fast as on one core something is.
#[derive(Debug)]
struct Gains {
    /// The model, where `latency` has split it. Zero if it has not.
    of_the_plan: f64,
    /// Two whole runs at once, one on each core, which is the most that the machine gives just then.
    of_the_machine: f64,
}

fn gains_from_two_cores(model: &Model, input: &Tensor) -> Result<Gains, Failed> {
    let mut base = Config::default();
    (base.cache_dir, base.policy) = (None, Some(Policy::Latency));
    base.splits.push(("cpu".parse()?, "counts:1+1".parse()?));
    let machine = Machine::new(&base);
    let session = |devices: &str| Session::on_machine(model, &base.clone().on(devices)?, &machine);
    let [first, second, both] = [session("cpu:0.0")?, session("cpu:0.1")?, session("cpu:0.0,cpu:0.1")?];
    let run = |session: &Session| session.run([("x", input.clone())]);
    let seconds = |session: &Session| run(session).map(|outputs| outputs.elapsed().as_secs_f64());

    let [mut alone, mut split, mut together] = [f64::INFINITY; 3];
    for _ in 0..20 {
        alone = alone.min(seconds(&first)?).min(seconds(&second)?);
        split = split.min(seconds(&both)?);
        let started = Instant::now();
        thread::scope(|scope| {
            let other = scope.spawn(|| run(&second));
            run(&first).and(other.join().unwrap())
        })?;
        together = together.min(started.elapsed().as_secs_f64());
    }
    let outputs = run(&both)?;
    assert_eq!(outputs.values(), run(&first)?.values());
    let is_split = outputs.plan().nodes_by_device().len() == 2;
    Ok(Gains { of_the_plan: if is_split { alone / split } else { 0.0 }, of_the_machine: 2.0 * alone / together })
}

/// On a shared machine, two threads at times go no faster than one for a while, so this measures several times.
fn two_heavy_branches_gain_from_two_cores() -> Result<Completion, Failed> {
    let ((model, input), mut had_two_cores) = (two_heavy_branches()?, false);
    for _ in 0..8 {
        let gains = gains_from_two_cores(&model, &input)?;
        println!("{gains:.2?}");
        if gains.of_the_plan >= 1.3 {
            return Ok(Completion::Completed);
        }
        had_two_cores |= gains.of_the_machine >= 1.6;
    }
    if had_two_cores {
        Err("it gained too little".into())
    } else {
        Ok(Completion::ignored_with("no two cores were free"))
    }
}

fn any_placement_gives_the_references_result(backends: &[&str], seeds: u64) -> Outcome {
    let machine = Machine::new(&config("cpu")?);
    for seed in 0..seeds {
        let (sample, mut random) = (GraphCase::random_graph(seed).sample()?, fastrand::Rng::with_seed(seed));
        let model = Model::from_bytes(onnx::export(&sample.graph)?)?;
        let mut pin = |config: Config, name: &str| config.pin(name, backends[random.usize(..backends.len())]);
        let config = model.nodes().iter().try_fold(config("cpu")?, |config, node| pin(config, &node.name))?;
        let session = Session::on_machine(&model, &config, &machine)?;
        let expected: Vec<Value> = sample.graph.evaluate(&sample.inputs)?.into_iter().map(Value::from).collect();
        // Twice, since the second run reuses the first's buffers.
        for _ in 0..2 {
            let outputs = session.run(model.inputs().iter().map(|port| &port.name).zip(sample.inputs.clone()))?;
            sample
                .tolerance
                .compare(outputs.values(), &expected)
                .map_err(|difference| format!("seed {seed}: {difference}"))?;
            let plan = outputs.plan();
            let is_unified = |partition: usize| {
                let device = session.devices().iter().find(|device| *device.id() == plan.partitions[partition].device);
                device.is_some_and(|device| device.computes_in_host_memory())
            };
            for transfer in &plan.transfers {
                let can_share = transfer.from.is_some_and(is_unified) && transfer.to.is_some_and(is_unified);
                assert!(!can_share || transfer.route == Route::SameMemory, "seed {seed}: {transfer:?}");
            }
            for node in plan.nodes.iter().filter(|node| !node.sources.is_empty()) {
                let (_, pinned) =
                    config.pins.iter().find(|(nodes, _)| *nodes == node.sources[0][..].into()).ok_or("no pin")?;
                assert_eq!(pinned.backend(), Some(&node.device.backend[..]), "{node:?}");
            }
        }
    }
    Ok(())
}

fn a_compiled_file_compiles_nothing_and_repeats_its_bits(backend: &str) -> Outcome {
    let (folder, inputs) = (tempfile::tempdir()?, [("image", noise(&[64, 1, 8, 8], 2.0)?)]);
    let path = folder.path().join("digits.abreast");
    let session = Session::with_config(&Model::load(DIGITS)?, &config(backend)?)?;
    session.compile([inputs.clone()], File::create(&path)?)?;
    let (expected, compiled) = (session.run(inputs.clone())?, Compiled::load(&path)?);
    let mut uncached = Config::default();
    uncached.cache_dir = None;
    let again = Session::with_config(compiled.model(), &compiled.config(uncached))?;
    for _ in 0..6 {
        assert_eq!(again.run(inputs.clone())?.values(), expected.values());
    }
    let statistics = again.statistics();
    assert!(again.follows_compiled_plans() && statistics.compiled == 0 && statistics.from_cache > 0, "{statistics:?}");
    Ok(())
}

fn minilm_is_split_to_fit(backend: &str, folder: PathBuf) -> Outcome {
    const LIMIT: u64 = 64 << 20;
    let (case, mut config) = (OnnxCase::load(&folder)?, config(backend)?);
    config.memory_limits.push((backend.parse()?, LIMIT));
    let session = Session::with_config(&case.program.clone().into(), &config)?;
    let outputs = session.run(case.program.inputs().iter().map(|port| &port.name).zip(case.sets[0].inputs.clone()))?;
    case.tolerance.compare(outputs.values(), &case.sets[0].outputs)?;
    let held = session.devices()[0].memory_in_use().ok_or("the device doesn't count its memory")?;
    assert!((LIMIT / 2..=LIMIT).contains(&held) && outputs.plan().partitions.len() <= 3, "{held} bytes");
    Ok(())
}

fn main() {
    let (data, full) =
        (std::env::var_os("ABREAST_TEST_DATA").map(PathBuf::from), std::env::var_os("ABREAST_TEST_FULL").is_some());
    let has_one_core = thread::available_parallelism().is_ok_and(|cores| cores.get() < 2);
    let mut trials = vec![
        Trial::ignorable_test("two_heavy_branches_gain_from_two_cores", two_heavy_branches_gain_from_two_cores)
            .with_ignored_flag(has_one_core),
    ];
    for backends in [&["cpu", "opencl", "vulkan"][..], &["cpu", "opencl", "vulkan", "cuda"]] {
        let name = format!("any_placement_gives_the_references_result::{}", backends.join("_"));
        trials.push(on(backends, name, move || {
            any_placement_gives_the_references_result(backends, if full { 100 } else { 6 })
        }));
    }
    for backend in ["cuda", "opencl", "vulkan"] {
        let name = format!("a_compiled_file_compiles_nothing_and_repeats_its_bits::{backend}");
        trials.push(on(&[backend], name, move || a_compiled_file_compiles_nothing_and_repeats_its_bits(backend)));
    }
    let minilm = data.clone().unwrap_or_default().join("models/minilm");
    let trial = on(&["opencl"], "minilm_is_split_to_fit", move || minilm_is_split_to_fit("opencl", minilm));
    let ignored = trial.has_ignored_flag() || data.is_none();
    trials.push(trial.with_ignored_flag(ignored));
    libtest_mimic::run(&Arguments { test_threads: Some(1), ..Arguments::from_args() }, trials).exit();
}

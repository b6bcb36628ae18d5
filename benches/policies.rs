//! What the measuring policies gain, beside each device alone.
//!
//! `cargo bench --bench policies -- [DEVICES [MODEL...]]`. A model is a folder in ONNX's test layout, or
//! an `.onnx` file of fixed shapes; by default, four under `ABREAST_TEST_DATA`. The contenders take
//! turns, so that drift meets all alike, which criterion's clock can't do.

mod shared;

use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use abreast::graph::Builder;
use abreast::graph::ops::Unary;
use abreast::{Config, DataType, Machine, Model, Policy, Result, Session, Tensor, TensorType, Value};
use abreast_conformance::OnnxCase;

use crate::shared::median;

const ROUNDS: usize = 9;
const BURST: Duration = Duration::from_millis(100);
/// A device this many times slower than another is timed in one round only.
const FAR_BEHIND: f64 = 5.0;

type Inputs = Vec<(String, Value)>;

fn load(path: &Path) -> Result<(Model, Inputs)> {
    let (model, values): (Model, Vec<Value>) = if path.is_dir() {
        let mut case = OnnxCase::load(path)?;
        (case.program.into(), case.sets.remove(0).inputs)
    } else {
        let model = Model::load(path)?;
        let ones = |port: &abreast::Port| {
            let shape: Vec<_> = port.shape.iter().flatten().map(|dim| dim.fixed().unwrap_or(1)).collect();
            let ty = TensorType::new(port.dtype.unwrap_or(DataType::F32), shape);
            Ok(Tensor::from_wide(ty.clone(), &vec![1.0; ty.elements()])?.into())
        };
        let values = model.inputs().iter().map(ones).collect::<Result<_>>()?;
        (model, values)
    };
    let inputs = model.inputs().iter().map(|port| port.name.clone()).zip(values).collect();
    Ok((model, inputs))
}

fn config(devices: &str, policy: Policy) -> Result<Config> {
    let mut config = Config::default().on(devices)?;
    config.policy = Some(policy);
    Ok(config)
}

fn request(inputs: &Inputs) -> impl Iterator<Item = (&str, Value)> {
    inputs.iter().map(|(name, value)| (name.as_str(), value.clone()))
}

/// Seconds for each run, over one burst.
fn burst(session: &Session, inputs: &Inputs) -> Result<f64> {
    let started = Instant::now();
    if session.policy() == Policy::Throughput {
        let requests = (0..).take_while(|_| started.elapsed() < 5 * BURST).map(|_| request(inputs));
        let runs = session.stream(requests).try_fold(0.0, |runs, outputs| outputs.map(|_| runs + 1.0))?;
        return Ok(started.elapsed().as_secs_f64() / runs);
    }
    let mut times = Vec::new();
    while times.is_empty() || started.elapsed() < BURST {
        times.push(session.run(request(inputs))?.elapsed().as_secs_f64());
    }
    Ok(median(times))
}

/// Seconds for each run of each session.
fn race(sessions: &[&Session], inputs: &Inputs) -> Result<Vec<f64>> {
    for session in sessions {
        // Devices tune a shape over its first few runs, but a slow one is not worth the wait.
        for _ in 0..5 {
            let times = [session.run(request(inputs))?.elapsed(), session.run(request(inputs))?.elapsed()];
            if times.iter().all(|&time| time > 3 * BURST) {
                break;
            }
        }
    }
    let mut times = sessions.iter().map(|session| Ok(vec![burst(session, inputs)?])).collect::<Result<Vec<_>>>()?;
    let best = times.iter().map(|times| times[0]).fold(f64::INFINITY, f64::min);
    for _ in 1..ROUNDS {
        for (session, times) in sessions.iter().zip(&mut times).filter(|(_, times)| times[0] < FAR_BEHIND * best) {
            times.push(burst(session, inputs)?);
        }
    }
    Ok(times.into_iter().map(median).collect())
}

fn latency(devices: &str, model: &Model, inputs: &Inputs) -> Result<()> {
    let (names, machine): (Vec<_>, _) = (devices.split(',').collect(), Machine::new(&Config::default()));
    let chosen = Session::on_machine(model, &config(devices, Policy::Latency)?, &machine)?;
    let plan = chosen.run(request(inputs))?.plan();
    let alone = names.iter().map(|name| Session::on_machine(model, &config(name, Policy::Priority)?, &machine));
    let alone = alone.collect::<Result<Vec<_>>>()?;
    let mut seconds = race(&Vec::from_iter(alone.iter().chain([&chosen])), inputs)?;
    let own = seconds.remove(names.len());
    let each: Vec<_> =
        names.iter().zip(&seconds).map(|(name, seconds)| format!("{name} {:.3}", seconds * 1e3)).collect();
    let used: Vec<_> = plan.nodes_by_device().iter().map(|(device, _)| device.to_string()).collect();
    println!("  ms alone: {}", each.join(", "));
    println!(
        "  latency: {:.3} ms on {}, {:.2} of the best alone, after {:.1} s of measuring",
        own * 1e3,
        used.join(" and "),
        own / seconds.iter().copied().fold(f64::INFINITY, f64::min),
        chosen.statistics().measuring_ms / 1e3
    );
    Ok(())
}

/// Each device alone has the whole machine, and runs a stream too.
fn throughput(devices: [&str; 2], model: &Model, inputs: &Inputs) -> Result<()> {
    let session = |devices: &str| Session::with_config(model, &config(devices, Policy::Throughput)?);
    let sessions = [session(devices[0])?, session(devices[1])?, session(&devices.join(","))?];
    let rates: Vec<_> = race(&sessions.each_ref(), inputs)?.into_iter().map(f64::recip).collect();
    let ([first, second], share) = (devices, rates[2] / (rates[0] + rates[1]));
    println!(
        "  throughput: {:.0} a second, {share:.2} of {first}'s {:.0} plus {second}'s {:.0}",
        rates[2], rates[0], rates[1]
    );
    Ok(())
}

/// Dense layers for the accelerator, around some that are pinned to the CPU.
fn pipeline(accelerator: &str) -> Result<()> {
    const WIDTH: usize = 1024;
    let (mut builder, mut random) = (Builder::new(), fastrand::Rng::with_seed(0));
    let mut filled =
        |shape: [usize; 2]| Tensor::new(shape, (0..shape[0] * shape[1]).map(|_| (random.f32() - 0.5) / 8.0).collect());
    let input = filled([256, WIDTH])?;
    let (mut value, weights) = (builder.input(input.ty().clone())?, builder.constant(filled([WIDTH, WIDTH])?));
    let (each_end, middle) = (12, 2);
    for _ in 0..2 * each_end + middle {
        value =
            builder.matmul(value, weights, false, false).and_then(|product| builder.add(Unary::Tanh, &[product]))?;
    }
    let model = Model::from_graph(&builder.finish(&[value])?, &["x"], &["y"])?;
    let session = |policy| {
        let mut pinned = model.nodes().iter().skip(2 * each_end).take(2 * middle);
        Session::with_config(
            &model,
            &pinned.try_fold(config(accelerator, policy)?, |config, node| config.pin(&node.name, "cpu"))?,
        )
    };
    let seconds =
        race(&[&session(Policy::Priority)?, &session(Policy::Throughput)?], &vec![("x".into(), input.into())])?;
    println!("Dense layers on {accelerator}, with the middle ones on the CPU:");
    println!("  throughput: {:.0} a second, {:.2} times one at a time", seconds[1].recip(), seconds[0] / seconds[1]);
    Ok(())
}

fn main() -> Result<()> {
    let mut arguments = std::env::args().skip(1).filter(|argument| !argument.starts_with('-'));
    let machine = Machine::new(&Config::default());
    let present = || Vec::from_iter(machine.devices().iter().map(|device| device.id().to_string())).join(",");
    let devices = arguments.next().unwrap_or_else(present);
    let mut models: Vec<PathBuf> = arguments.map(PathBuf::from).collect();
    if let Some(data) = std::env::var_os("ABREAST_TEST_DATA").filter(|_| models.is_empty()) {
        let defaults = ["silero-vad", "magika", "minilm", "resnet50-torchscript"]
            .map(|name| Path::new(&data).join("models").join(name));
        models.extend(defaults.into_iter().filter(|folder| folder.exists()));
    }
    let accelerator = machine.accelerators().first().map(|device| device.id().to_string());
    for path in models {
        let (model, inputs) = load(&path)?;
        println!("{}:", path.file_name().unwrap_or_default().display());
        latency(&devices, &model, &inputs)?;
        accelerator.iter().try_for_each(|accelerator| throughput([accelerator, "cpu"], &model, &inputs))?;
    }
    accelerator.iter().try_for_each(|accelerator| pipeline(accelerator))
}

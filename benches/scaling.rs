//! What ten times the nodes, or ten times the batch, costs in time and in memory.
//!
//! `ABREAST_TEST_DATA=DIR cargo bench --bench scaling -- [DEVICE]`. Each measurement is a process of its own, since
//! peak memory never falls, and the two sizes take turns.

mod shared;

use std::error::Error;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};
use std::{env, fs};

use abreast::graph::ops::{Binary, Concat, Unary};
use abreast::graph::{Builder, Op, onnx};
use abreast::{Config, Model, Session, Tensor};

use crate::shared::{median, memory_mib};

type Result<T> = std::result::Result<T, Box<dyn Error>>;

const ROUNDS: usize = 5;
const COLUMNS: [&str; 3] = ["ms to first result", "ms a run", "peak MiB"];

/// Residual dense layers of three nodes each, as a case in ONNX's layout.
fn write_layers(folder: &Path, layers: usize) -> Result<()> {
    const WIDTH: usize = 32;
    let (mut builder, mut random) = (Builder::new(), fastrand::Rng::with_seed(0));
    let mut noise = |rows| Tensor::new([rows, WIDTH], (0..rows * WIDTH).map(|_| random.f32() - 0.5).collect());
    let input = noise(16)?;
    let mut value = builder.input(input.ty().clone())?;
    for _ in 0..layers {
        let weights = builder.constant(noise(WIDTH)?);
        let product = builder.matmul(value, weights, false, false)?;
        let activation = builder.add(Unary::Tanh, &[product])?;
        value = builder.add(Binary::Add, &[value, activation])?;
    }
    fs::create_dir_all(folder.join("test_data_set_0"))?;
    fs::write(folder.join("model.onnx"), onnx::export(&builder.finish(&[value])?)?)?;
    Ok(fs::write(folder.join("test_data_set_0/input_0.pb"), onnx::write_tensor("input_0", &input))?)
}

/// One of [`COLUMNS`] each, for a case whose inputs are repeated `batch` times.
fn measure(device: &str, folder: &Path, batch: usize) -> Result<[f64; 3]> {
    let started = Instant::now();
    let model = Model::load(folder.join("model.onnx"))?;
    let mut inputs = Vec::new();
    for (number, port) in model.inputs().iter().enumerate() {
        let item = onnx::read_tensor(&fs::read(folder.join(format!("test_data_set_0/input_{number}.pb")))?[..])?;
        inputs.push((port.name.as_str(), Op::from(Concat { axis: 0 }).evaluate(&vec![item; batch])?));
    }
    let session = Session::with_config(&model, &Config::default().on(device)?)?;
    session.run(inputs.clone())?;
    let (first, mut times) = (started.elapsed(), Vec::new());
    while times.len() < 5 || started.elapsed() < first + Duration::from_millis(500) {
        times.push(session.run(inputs.clone())?.elapsed().as_secs_f64());
    }
    Ok([first.as_secs_f64() * 1e3, median(times) * 1e3, memory_mib("VmHWM").unwrap_or(f64::NAN)])
}

fn compare(title: &str, device: &str, sizes: [(&Path, usize); 2]) -> Result<()> {
    let mut samples: [Vec<[f64; 3]>; 2] = Default::default();
    for _ in 0..ROUNDS {
        for ((folder, batch), samples) in sizes.iter().zip(&mut samples) {
            let mut child = Command::new(env::current_exe()?);
            child.arg(device).arg(folder).arg(batch.to_string()).stderr(Stdio::inherit());
            samples.push(serde_json::from_slice(&child.output()?.stdout)?);
        }
    }
    println!("{title}, on {device}:");
    for (column, name) in COLUMNS.iter().enumerate() {
        let [small, large] = samples.each_ref().map(|rounds| median(rounds.iter().map(|each| each[column]).collect()));
        println!("  {name}: {small:.1} and {large:.1}, {:.1} times", large / small);
    }
    Ok(())
}

fn main() -> Result<()> {
    let arguments: Vec<_> = env::args().skip(1).filter(|argument| !argument.starts_with('-')).collect();
    if let [device, folder, batch] = &arguments[..] {
        println!("{:?}", measure(device, folder.as_ref(), batch.parse()?)?);
        return Ok(());
    }
    let (device, scratch) = (arguments.first().map_or("cpu", String::as_str), tempfile::tempdir()?);
    let [few, many] = ["few", "many"].map(|name| scratch.path().join(name));
    write_layers(&few, 1000)?;
    write_layers(&many, 10_000)?;
    compare("3,000 and 30,000 nodes", device, [(&few, 1), (&many, 1)])?;

    let Some(data) = env::var_os("ABREAST_TEST_DATA").map(PathBuf::from) else { return Ok(()) };
    for name in ["minilm", "resnet50-dynamo"] {
        let folder = data.join("models").join(name);
        if folder.exists() {
            compare(&format!("{name} at batch 1 and 10"), device, [(&folder, 1), (&folder, 10)])?;
        }
    }
    Ok(())
}

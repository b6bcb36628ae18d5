//! What a shape that a session has not seen costs: in time, in memory and in kernels.
//!
//! `ABREAST_TEST_DATA=DIR cargo bench --bench new_shapes -- [DEVICE]`. Each shape can be new only
//! once, so this keeps its own clock rather than criterion's.

mod shared;

use std::path::PathBuf;
use std::time::Instant;

use abreast::{Config, Model, Result, Session, Tensor};

use crate::shared::memory_mib;

type Inputs = Vec<(&'static str, Tensor)>;

fn sentence(length: usize) -> Result<Inputs> {
    let filled = |value| Tensor::new([1, length], vec![value; length]);
    Ok(vec![("input_ids", filled(2000i64)?), ("attention_mask", filled(1)?), ("token_type_ids", filled(0)?)])
}

fn phonemes(length: usize) -> Result<Inputs> {
    let mut random = fastrand::Rng::with_seed(length as u64);
    let ids = (0..length).map(|index| if index % 2 == 0 { random.i64(14..60) } else { 0 }).collect();
    let (lengths, no_noise) = (Tensor::vector(vec![length as i64]), Tensor::vector(vec![0f32, 1.0, 0.0]));
    Ok(vec![("input", Tensor::new([1, length], ids)?), ("input_lengths", lengths), ("scales", no_noise)])
}

fn measure(name: &str, session: &Session, inputs: fn(usize) -> Result<Inputs>, mut lengths: Vec<usize>) -> Result<()> {
    let time = |length| {
        let (inputs, started) = (inputs(length)?, Instant::now());
        session.run(inputs).map(|_| started.elapsed().as_secs_f64() * 1e3)
    };
    let kernels = || session.devices()[0].compile_statistics().compiled;
    fastrand::Rng::with_seed(0).shuffle(&mut lengths);
    time(lengths[0])?;
    let (memory_before, kernels_before) = (memory_mib("VmRSS"), kernels());
    let (mut new, mut seen, mut extra) = (0.0, 0.0, Vec::new());
    for &length in &lengths[1..] {
        let (first, again) = (time(length)?, time(length)?);
        (new, seen) = (new + first, seen + again);
        extra.push(first - again);
    }
    extra.sort_by(f64::total_cmp);
    let (count, median, most) = (extra.len(), extra[extra.len() / 2], extra[extra.len() - 1]);
    println!("{name} on {}, {count} new lengths:", session.devices()[0].id());
    println!(
        "  a first run takes {median:.1} ms more than a second (median; at most {most:.1}), {:.2} times in all",
        new / seen
    );
    println!("  {} more kernels compiled", kernels() - kernels_before);
    if let Some((before, after)) = memory_before.zip(memory_mib("VmRSS")) {
        println!("  resident memory grew by {:.0} MiB", after - before);
    }
    Ok(())
}

fn main() -> Result<()> {
    let Some(data) = std::env::var_os("ABREAST_TEST_DATA").map(PathBuf::from) else {
        println!("new_shapes: skipped, since ABREAST_TEST_DATA is not set");
        return Ok(());
    };
    let device = std::env::args().skip(1).find(|argument| !argument.starts_with('-'));
    let mut config = Config::default().on(device.as_deref().unwrap_or("cpu"))?;
    // A kernel from the cache would not be counted.
    config.cache_dir = None;
    let session =
        |name: &str| Session::with_config(&Model::load(data.join("models").join(name).join("model.onnx"))?, &config);
    measure("MiniLM", &session("minilm")?, sentence, (1..=201).collect())?;
    measure("Piper, a few words,", &session("piper")?, phonemes, (20..=50).collect())?;
    measure("Piper, a sentence,", &session("piper")?, phonemes, (60..=150).step_by(3).collect())
}

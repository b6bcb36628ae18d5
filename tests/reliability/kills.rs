//! Ending the command at any moment, or damaging its cache, never makes a later result wrong.

use std::fs;
use std::io::Cursor;
use std::process::{Command, Stdio};
use std::time::Instant;

use abreast::graph::ops::Expand;
use abreast::{DataType, Tensor};
use abreast_conformance::Tolerance;
use fastrand::Rng;
use libtest_mimic::Trial;

use crate::support::{Folder, model};
use crate::{Verdict, is_available, is_full, process};

pub fn trials() -> Vec<Trial> {
    let trial = |backend: &'static str| {
        let is_too_slow = backend == "opencl" && !is_full();
        Trial::test(format!("kills::{backend}"), move || survives_kills(backend))
            .with_ignored_flag(is_too_slow || !is_available(backend))
    };
    let interruption = Trial::test("kills::ctrl_c_leaves_no_draft", ctrl_c_leaves_no_draft);
    ["cuda", "vulkan", "opencl"].map(trial).into_iter().chain([interruption]).collect()
}

fn output(folder: &Folder) -> Verdict<Tensor> {
    let mut archive = zip::ZipArchive::new(Cursor::new(folder.read("out.npz")))?;
    Ok(Tensor::vector(npyz::NpyFile::new(archive.by_index(0)?)?.into_vec::<f32>()?))
}

fn survives_kills(backend: &str) -> Verdict {
    let folder = Folder::new();
    folder.json("run quickstart.yaml --device cpu --output out.npz");
    let expected = [output(&folder)?.into()];
    let check = || Verdict::Ok(Tolerance::norm(1e-5).compare(&[output(&folder)?.into()], &expected)?);
    // Every other run also measures, so that verdicts are kept as well as kernels.
    let start = |round: usize| {
        let placing = ["--no-fallback", "--policy latency"][round % 2];
        process::abreast(&folder, &format!("run quickstart.yaml --device {backend} {placing} --output out.npz")).spawn()
    };
    let finish = |round| {
        assert!(process::wait(&mut start(round)?)?.success(), "round {round} failed");
        check()
    };
    let (mut random, mut killed, mut flipped) = (Rng::with_seed(0), 0, 0);
    finish(0)?;
    for round in 0.. {
        // A run that ends first shows how long one takes, but doesn't count.
        folder.json("cache --clear");
        let started = Instant::now();
        finish(round)?;
        let (whole, entries) = (started.elapsed(), fs::read_dir(folder.path("cache/abreast"))?);
        for path in entries.flatten().map(|entry| entry.path()) {
            let mut bytes = fs::read(&path)?;
            if random.bool() && !bytes.is_empty() {
                let position = random.usize(..bytes.len());
                bytes[position] ^= 1 << random.u8(..8);
                fs::write(path, bytes)?;
                flipped += 1;
            }
        }
        let mut child = start(round)?;
        std::thread::sleep(whole.mul_f64(random.f64()));
        child.kill()?;
        killed += usize::from(child.wait()?.code().is_none());
        check()?;
        finish(round)?;
        if killed == if is_full() { 200 } else { 6 } {
            break;
        }
    }
    println!("{killed} kills and {flipped} flipped bits on {backend}");
    assert!(flipped >= killed);
    Ok(())
}

fn ctrl_c_leaves_no_draft() -> Verdict {
    let folder = Folder::new();
    let large = model(&[(DataType::F32, &[1])], |b, x| Ok(vec![b.add(Expand { shape: vec![50_000_000] }, x)?]));
    folder.write("large.onnx", large).write("out/result.npz", "earlier results");
    let mut command = process::abreast(&folder, "bench large.onnx --device cpu --runs 1 --output out/result.npz");
    let mut child = command.stderr(Stdio::null()).spawn()?;
    let sizes =
        || fs::read_dir(folder.path("out")).unwrap().filter_map(|entry| Some(entry.ok()?.metadata().ok()?.len()));
    while sizes().all(|size| size < 1000) {
        assert!(child.try_wait()?.is_none(), "it ended before it wrote anything");
        std::thread::yield_now();
    }
    assert!(Command::new("sh").args(["-c", "kill -INT $0", &child.id().to_string()]).status()?.success());
    assert!(!process::wait(&mut child)?.success());
    assert!(sizes().count() == 1 && folder.read("out/result.npz") == b"earlier results");
    Ok(())
}

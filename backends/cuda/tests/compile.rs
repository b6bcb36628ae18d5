//! Every kernel compiles with NVRTC, which needs no GPU.

mod support;

use std::fs;
use std::path::Path;
use std::process::ExitCode;

use abreast_cuda::testing;
use abreast_kernels::{Dialect, Source};
use libtest_mimic::{Failed, Trial};

const TURING: u32 = 75;
const AMPERE: u32 = 80;
const HOPPER: u32 = 90;
/// Newer than any compiler, so that the result is PTX.
const FUTURE: u32 = 990;

/// The repository's other CUDA C, by entry point.
const APPLICATIONS: [(&str, &str); 3] = [
    ("affine", include_str!("../../../conformance-suite/src/contract/kernels/affine.cu")),
    ("shrink", include_str!("../../../examples/frame_pipeline/shrink.cu")),
    ("linger", include_str!("gpu/application.cu")),
];

fn main() -> ExitCode {
    let portable = abreast_kernels::sample_sources(Dialect::Cuda);
    let mut trials = Vec::new();
    trials.extend(compiling("portable", TURING, portable.iter().take(3).cloned()));
    trials.extend(compiling("portable", HOPPER, portable));
    trials.extend(compiling("own", HOPPER, testing::sample_sources(HOPPER)));
    let halves = testing::sample_sources(AMPERE).into_iter().filter(|source| source.text.contains("#define HALF 1"));
    trials.extend(compiling("own", AMPERE, halves));
    trials.extend(compiling("own", FUTURE, testing::sample_sources(FUTURE).into_iter().take(2)));
    trials.extend(compiling(
        "application",
        TURING,
        APPLICATIONS.map(|(name, text)| Source { name: name.into(), text: text.into() }),
    ));
    trials.push(Trial::test("no kernel is left out", no_kernel_is_left_out));
    trials.push(Trial::test("a bad kernel's error has the log", || {
        let source = Source { name: "bad".into(), text: "__global__ void bad() { no_such_name; }".into() };
        let error = testing::compile(&source, HOPPER).err().ok_or("it compiled")?;
        assert!(error.to_string().contains("no_such_name"), "{error}");
        Ok(())
    }));
    support::run("nvrtc", testing::probe_compiler(), trials)
}

fn no_kernel_is_left_out() -> Result<(), Failed> {
    let samples = [testing::sample_sources(HOPPER), abreast_kernels::sample_sources(Dialect::Cuda)].concat();
    let folder = Path::new(env!("CARGO_MANIFEST_DIR"));
    for entry in fs::read_dir(folder.join("kernels"))?.chain(fs::read_dir(folder.join("../kernels/source"))?) {
        let path = entry?.path();
        if path.is_file() {
            // Lines with a `$` are rewritten.
            let text = fs::read_to_string(&path)?;
            let has_it = |sample: &Source| text.lines().all(|line| line.contains('$') || sample.text.contains(line));
            assert!(samples.iter().any(has_it), "no sample compiles {}", path.display());
        }
    }
    Ok(())
}

fn compiling(kind: &str, architecture: u32, sources: impl IntoIterator<Item = Source>) -> Vec<Trial> {
    let trial = |(index, source): (usize, Source)| {
        Trial::test(format!("sm_{architecture}::{kind}::{index}_{}", source.name), move || {
            let binary = testing::compile(&source, architecture)?;
            let name = source.name.as_bytes();
            assert!(binary.windows(name.len()).any(|bytes| bytes == name), "the entry point is missing");
            Ok(())
        })
    };
    sources.into_iter().enumerate().map(trial).collect()
}

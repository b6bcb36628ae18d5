//! Intel's own compiler takes the very bytes that the back end gave the test driver.

use std::path::Path;
use std::process::{Command, Stdio};
use std::{env, fs};

use libtest_mimic::Trial;

use crate::{Outcome, rerun};

/// Each NPU's name, PCI id and number of tiles.
const PLATFORMS: [[&str; 3]; 2] = [["Meteor Lake", "7d1d", "2"], ["Lunar Lake", "643e", "6"]];

/// What the host program ends with if it can't start.
const NO_COMPILER: i32 = 2;

pub fn trial() -> Trial {
    let folder = env::var_os("TEST_NPU_REAL_COMPILER");
    let is_absent = folder.is_none();
    Trial::test("real_compiler", move || check(Path::new(&folder.unwrap_or_default()))).with_ignored_flag(is_absent)
}

fn check(compiler: &Path) -> Outcome {
    let recorded = tempfile::tempdir_in(env!("CARGO_TARGET_TMPDIR"))?;
    for filter in ["level-zero::", "features::layers_are_timed", "computes::"] {
        rerun(filter, &[("TEST_NPU_RECORD", &recorded.path().to_string_lossy())])?;
    }
    let mut inputs = fs::read_dir(&recorded)?.map(|entry| Ok(entry?.path())).collect::<Outcome<Vec<_>>>()?;
    inputs.retain(|path| path.extension().is_some_and(|extension| extension == "ir"));
    // An input is named by its hash, so what has compiled once need not be compiled again.
    let accepted = compiler.join("accepted");
    fs::create_dir_all(&accepted)?;
    let remembered = |result: &Path| accepted.join(result.file_name().unwrap_or_default());
    let mut refusals = String::new();
    for [platform, pci_id, tiles] in PLATFORMS {
        let results: Vec<_> = inputs.iter().map(|input| input.with_extension(pci_id)).collect();
        for result in results.iter().filter(|result| remembered(result).exists()) {
            fs::copy(remembered(result), result)?;
        }
        let mut host = Command::new("wine");
        host.arg(compiler.join("host.exe")).arg(compiler.join("openvino_intel_npu_compiler_loader.dll"));
        host.arg(recorded.path()).args([pci_id, tiles]).stdout(Stdio::null()).stderr(Stdio::null());
        // Each start gets past at least one input, even if the compiler crashes on it.
        for _ in &inputs {
            if matches!(host.status()?.code(), Some(0 | NO_COMPILER)) {
                break;
            }
        }
        for result in &results {
            match &String::from_utf8_lossy(&fs::read(result)?)[..] {
                "" => refusals += &format!("\n{platform}, {}: it crashed or hung", result.display()),
                text if text.starts_with("ok") => fs::write(remembered(result), text)?,
                text => refusals += &format!("\n{platform}, {}: {text}", result.display()),
            }
        }
    }
    if refusals.is_empty() && !inputs.is_empty() {
        return Ok(());
    }
    Err(format!("of the {} inputs in {}:{refusals}", inputs.len(), recorded.keep().display()).into())
}

//! Huawei's compiler, as a child process. Each run has a folder of its own, which goes when it ends.

mod pool;
mod reports;

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::{env, fs, io};

use abreast_hal::ExitGuard;
use tempfile::TempDir;

use self::pool::{Finished, Pool};
use crate::network::Network;
use crate::options::Options;

/// Without these, `atc` computes `f32` in `f16`, rounds a convolution's operands to HF32 on chips that have it, and
/// prefers fast kernels to exact ones. Plain `high_precision` would cover only a frozen list of operators.
const PRECISION: [&str; 3] =
    ["--precision_mode_v2=origin", "--allow_hf32=false", "--op_select_implmode=high_precision_for_all"];

/// What a build gives.
pub struct Built {
    pub blob: Vec<u8>,
    pub log: String,
    /// How often each pass took effect.
    pub fusions: BTreeMap<String, u64>,
}

/// Errors are messages for the user.
pub struct Atc {
    program: Result<PathBuf, String>,
    pub soc: String,
    /// Changes with the chip and with the installation. Asking `atc` for its version would take seconds.
    pub identity: String,
    fusion_switches: Option<String>,
    pool: Pool,
}

impl Atc {
    pub fn new(options: &Options, soc: &str, runtime_version: &str) -> Self {
        let program = locate(&options.atc).ok_or_else(|| {
            format!("there is no {}: install the CANN toolkit and source its set_env.sh", options.atc.display())
        });
        let file = program.as_ref().ok().and_then(|program| fs::canonicalize(program).ok());
        let stamp = file.as_ref().and_then(|file| file.metadata().ok()).map(|file| (file.len(), file.modified().ok()));
        Self {
            program,
            soc: soc.into(),
            identity: format!("{soc} {runtime_version} {file:?} {stamp:?} {:?}", options.opp),
            fusion_switches: options.fusion_switches.clone(),
            pool: Pool::new(options.jobs, options.timeout),
        }
    }

    pub fn is_installed(&self) -> bool {
        self.program.is_ok()
    }

    /// All that a build depends on but its network.
    pub fn build_identity(&self) -> String {
        format!("{} {PRECISION:?} {:?}", self.identity, self.fusion_switches)
    }

    /// For each node that the parser looked at, by name, why it refuses it, if it does.
    pub fn precheck(&self, network: &Network) -> Result<BTreeMap<String, Option<String>>, String> {
        let (folder, mut command) = self.prepare(network)?;
        command.args(["--mode=3", "--check_report=check_result.json"]);
        // It fails if it refuses any node, so only the report tells.
        let finished = self.pool.run(command, folder.path())?;
        let report = fs::read(folder.path().join("check_result.json")).ok();
        report.and_then(|report| reports::precheck(&report)).ok_or_else(|| finished.complaint("wrote no report"))
    }

    pub fn build(&self, network: &Network) -> Result<Built, String> {
        let (folder, mut command) = self.prepare(network)?;
        command.arg("--output=built").args(PRECISION);
        if let Some(shapes) = network.signature.input_shapes() {
            command.arg(format!("--input_shape={shapes}"));
        }
        if let Some(switches) = &self.fusion_switches {
            fs::write(folder.path().join("fusion_switch.cfg"), switches).map_err(unprepared)?;
            command.arg("--fusion_switch_file=fusion_switch.cfg");
        }
        let finished = self.pool.run(command, folder.path())?;
        if !finished.status.success() {
            return Err(finished.complaint("failed"));
        }
        let blob = read_model(folder.path()).ok_or_else(|| finished.complaint("wrote no model"))?;
        let fusions = reports::fusions(&fs::read(folder.path().join("fusion_result.json")).unwrap_or_default());
        let Finished { log, .. } = finished;
        Ok(Built { blob, log, fusions })
    }

    /// Paths are relative, since `atc` allows few characters in them.
    fn prepare(&self, network: &Network) -> Result<(Folder, Command), String> {
        let mut command = Command::new(self.program.as_ref()?);
        let folder = Folder::new().map_err(unprepared)?;
        fs::write(folder.path().join("network.onnx"), &network.onnx).map_err(unprepared)?;
        command.args(["--framework=5", "--model=network.onnx"]).arg(format!("--soc_version={}", self.soc));
        // That variable would send the reports elsewhere.
        command.current_dir(folder.path()).env_remove("ASCEND_WORK_PATH").env("TMPDIR", folder.path());
        Ok((folder, command))
    }
}

/// Removed when dropped, or when the process is interrupted.
struct Folder((TempDir, ExitGuard));

impl Folder {
    fn new() -> io::Result<Self> {
        let removal = |folder: &TempDir| {
            let path = folder.path().to_owned();
            move || _ = fs::remove_dir_all(path)
        };
        ExitGuard::around(|| tempfile::Builder::new().prefix("abreast-atc-").tempdir(), removal).map(Self)
    }

    fn path(&self) -> &Path {
        self.0.0.path()
    }
}

fn unprepared(cause: io::Error) -> String {
    format!("cannot write atc's input in {}: {cause}", env::temp_dir().display())
}

/// The program's absolute path. A bare name is looked for on the `PATH`.
fn locate(program: &Path) -> Option<PathBuf> {
    let candidates = match program.components().count() {
        1 => env::split_paths(&env::var_os("PATH")?).map(|folder| folder.join(program)).collect(),
        _ => vec![program.to_owned()],
    };
    std::path::absolute(candidates.into_iter().find(|candidate| candidate.is_file())?).ok()
}

/// It is `built.om`, or `built_linux_x86_64.om` and the like if it holds code for the host.
fn read_model(folder: &Path) -> Option<Vec<u8>> {
    let mut files = fs::read_dir(folder).ok()?.flatten().map(|entry| entry.path());
    fs::read(files.find(|file| file.extension().is_some_and(|extension| extension == "om"))?).ok()
}

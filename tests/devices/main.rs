//! Every back end, through the conformance suite, ONNX's cases and real models.
//!
//! `scripts/test` sets what this reads:
//! - `ABREAST_TEST_DATA`: a folder with `onnx/`, `generated/` and `models/`. Without it, those tests are ignored.
//! - `ABREAST_TEST_FULL`: also run what takes minutes, on large models or a software driver.
//! - `ABREAST_REQUIRE_DRIVERS`: drivers whose absence is a failure.

mod models;
mod one_card;
mod operator_page;
mod splits;

use std::path::PathBuf;
use std::sync::Arc;

use abreast::hal::backend::{Backend, Settings};
use abreast::hal::{ArtifactCache, Device};
use abreast::{Config, Machine};
use abreast_conformance::{OnnxCase, is_required, trials};
use abreast_cpu::{CpuBackend, InstructionSet};
use libtest_mimic::{Arguments, Failed, Trial};

/// The folders of cases, and how many of the node cases each kind of device must pass.
const CASE_FOLDERS: [&str; 5] =
    ["onnx/node", "onnx/simple", "onnx/pytorch-converted", "onnx/pytorch-operator", "generated"];
const LEAST_PASSED_ON_CPU: usize = 1520;
const LEAST_PASSED_ELSEWHERE: usize = 1000;

/// What the tests may use.
struct Bench {
    machine: Arc<Machine>,
    data: Option<PathBuf>,
    full: bool,
}

impl Bench {
    fn device(&self, backend: &str) -> Option<Device> {
        self.machine.select(&backend.parse().ok()?).ok()?.into_iter().next()
    }

    /// A test that is ignored if the back end has no device, unless its driver is required.
    fn on(
        &self,
        backend: &'static str,
        name: &str,
        body: impl FnOnce(Device) -> Result<(), Failed> + Send + 'static,
    ) -> Trial {
        let device = self.device(backend);
        let ignored = device.is_none() && !is_required(backend);
        Trial::test(format!("{backend}::{name}"), move || body(device.ok_or("there is no device")?))
            .with_ignored_flag(ignored)
    }

    /// Whether to leave for `--full` what a software driver takes minutes to compile or run.
    fn is_too_slow_on(&self, backend: &str) -> bool {
        !self.full && self.device(backend).is_some_and(|device| device.info().software)
    }
}

fn ignored_if(condition: bool, trial: Trial) -> Trial {
    let ignored = condition || trial.has_ignored_flag();
    trial.with_ignored_flag(ignored)
}

fn onnx_cases(bench: &Bench, backend: &'static str, folder: &'static str) -> Trial {
    let root = bench.data.clone().unwrap_or_default().join(folder);
    let trial = bench.on(backend, &format!("cases::{folder}"), move |device| {
        let (mut passed, mut failures) = (0, Vec::new());
        for check in OnnxCase::checks(&root)? {
            match check.run(&device) {
                abreast_conformance::Outcome::Passed(_) => passed += 1,
                abreast_conformance::Outcome::Failed(reason) => failures.push(format!("{}: {reason}", check.name)),
                abreast_conformance::Outcome::Unsupported(_) => {}
            }
        }
        let least = match (folder, backend) {
            ("onnx/node", "cpu") => LEAST_PASSED_ON_CPU,
            ("onnx/node", _) => LEAST_PASSED_ELSEWHERE,
            ("generated", "cpu") => OnnxCase::find(&root)?.len().max(1),
            _ => 1,
        };
        if failures.is_empty() && passed >= least {
            Ok(())
        } else {
            Err(format!("{passed} passed\n{}", failures.join("\n")).into())
        }
    });
    // Lavapipe compiles a kernel several times faster than PoCL does.
    let is_quick = (backend, folder) == ("vulkan", "onnx/node");
    ignored_if(bench.data.is_none() || (bench.is_too_slow_on(backend) && !is_quick), trial)
}

fn main() {
    let mut config = Config::default();
    config.cache_dir = Some(PathBuf::from(env!("CARGO_TARGET_TMPDIR")).join("kernels"));
    let bench = Bench {
        machine: Arc::new(Machine::new(&config)),
        data: std::env::var_os("ABREAST_TEST_DATA").map(PathBuf::from),
        full: std::env::var_os("ABREAST_TEST_FULL").is_some(),
    };
    let mut settings = Settings::default();
    settings.cache = config.cache_dir.map(ArtifactCache::at).unwrap_or_default();

    let mut all = Vec::new();
    for set in InstructionSet::available() {
        let backend: Arc<dyn Backend> = Arc::new(CpuBackend::capped_at(set));
        all.extend(
            trials(&backend, &settings, abreast_conformance::checks())
                .into_iter()
                .map(|trial| trial.with_kind(format!("{set:?}"))),
        );
    }
    let others: [Arc<dyn Backend>; _] = [
        #[cfg(feature = "cuda")]
        Arc::new(abreast_cuda::CudaBackend::default()),
        #[cfg(feature = "vulkan")]
        Arc::new(abreast_vulkan::VulkanBackend::default()),
        #[cfg(feature = "opencl")]
        Arc::new(abreast_opencl::OpenClBackend::default()),
    ];
    all.extend(others.iter().flat_map(|backend| trials(backend, &settings, abreast_conformance::checks())));
    for backend in ["cpu", "cuda", "vulkan", "opencl"] {
        all.extend(CASE_FOLDERS.map(|folder| onnx_cases(&bench, backend, folder)));
        all.extend(models::trials(&bench, backend));
    }
    all.extend(["cuda", "vulkan", "opencl"].into_iter().flat_map(|backend| splits::trials(&bench, backend)));
    all.extend(one_card::trials(&bench));
    all.push(operator_page::trial(&bench));
    libtest_mimic::run(&Arguments::from_args(), all).exit();
}

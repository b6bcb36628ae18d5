//! The OpenVX back end, on VeriSilicon's driver and emulator, and on stand-ins over it:
//!
//! ```sh
//! scripts/with-driver openvx cargo test --workspace --test openvx
//! ```
//!
//! Without that driver, the tests are ignored. `ABREAST_TEST_FULL` adds ResNet-18, and the node cases in every dialect.

mod features;
mod models;
#[path = "../passing/mod.rs"]
mod passing;
#[path = "../random_graphs/mod.rs"]
mod random_graphs;
mod sweep;

use std::path::{Path, PathBuf};
use std::sync::Arc;

use abreast::Config;
use abreast::hal::Device;
use abreast::hal::backend::{Backend, Settings};
use abreast_conformance::{Part, checks, is_required};
use abreast_openvx::OpenVxBackend;
use libtest_mimic::{Arguments, Failed, Trial};

use crate::passing::{Lists, of_part};

type Verdict<T = ()> = Result<T, Failed>;

/// Each way in which the back end is run.
const DIALECTS: [&str; 4] = ["vivante", "standard", "nna", "mivisionx"];

fn settings(dialect: &str) -> Settings {
    let mut settings = Settings::default();
    let library =
        Path::new(&std::env::var_os("TEST_OPENVX_STAND_INS").unwrap_or_default()).join(format!("lib{dialect}.so"));
    settings.options.extend(match dialect {
        "vivante" => None,
        "standard" => Some(("vendor_calls".into(), "false".into())),
        _ => Some(("library".into(), library.display().to_string())),
    });
    settings
}

fn config(dialect: &str) -> Verdict<Config> {
    let mut config = Config::default().on("openvx")?;
    config.options.extend(settings(dialect).options.into_iter().map(|(name, value)| (format!("openvx.{name}"), value)));
    Ok(config)
}

fn open(settings: &Settings) -> abreast::hal::Result<Device> {
    Ok(Device::list(&OpenVxBackend::default(), settings)?.swap_remove(0))
}

fn is_full() -> bool {
    std::env::var_os("ABREAST_TEST_FULL").is_some()
}

fn test_data() -> PathBuf {
    std::env::var_os("ABREAST_TEST_DATA").map(PathBuf::from).unwrap_or_default()
}

/// The suite, and ONNX's node cases.
fn cases(backend: &Arc<dyn Backend>, dialect: &'static str) -> Vec<Trial> {
    let (settings, lists) = (settings(dialect), Lists::named(&format!("openvx-{dialect}")));
    let mut trials = abreast_conformance::trials(backend, &settings, of_part(Part::Contract, checks()));
    // Without a device, the contract's one test fails and says why.
    if let Ok(device) = open(&settings) {
        trials.extend(lists.operators(&device, checks()));
    }
    let is_stand_in = settings.options.contains_key("library");
    let node_cases = move || lists.check_folder(&open(&settings)?, "onnx/node", Some).map(drop);
    let is_skipped = is_stand_in && !is_full() || !test_data().join("onnx").exists();
    trials.push(Trial::test("openvx::cases::onnx/node", node_cases).with_ignored_flag(is_skipped));
    trials
}

fn main() {
    let backend: Arc<dyn Backend> = Arc::new(OpenVxBackend::default());
    let mut trials = Vec::new();
    if is_required(backend.name()) {
        for dialect in DIALECTS {
            let mut own = cases(&backend, dialect);
            own.extend(sweep::trials(dialect));
            trials.extend(own.into_iter().map(|trial| trial.with_kind(dialect)));
        }
        trials.extend([features::trials(), models::trials()].into_iter().flatten());
    } else {
        trials.push(Trial::test("needs_the_driver", || Err("see scripts/with-driver".into())).with_ignored_flag(true));
    }
    // The driver does one thing at a time anyway, and the stand-in's counts are the process's.
    libtest_mimic::run(&Arguments { test_threads: Some(1), ..Arguments::from_args() }, trials).exit();
}

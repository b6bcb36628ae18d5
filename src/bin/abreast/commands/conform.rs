//! `abreast conform`.

use std::collections::BTreeSet;
use std::path::PathBuf;

use abreast::{Config, Device, Machine};
use abreast_conformance::{Check, OnnxCase, Outcome};
use indicatif::{ProgressBar, ProgressIterator};
use serde::Serialize;
use serde_json::json;

use crate::args::{MachineOptions, Precision};
use crate::console::Console;
use crate::failure::{Failure, Result, refuse};

/// How one device did.
#[derive(Default, Serialize)]
struct Tally {
    id: String,
    passed: usize,
    failed: usize,
    unsupported: usize,
    /// How many distinct operators it ran in the cases that it passed.
    operators: usize,
    cases: Vec<CaseResult>,
}

#[derive(Serialize)]
struct CaseResult {
    part: &'static str,
    name: String,
    result: &'static str,
    #[serde(skip_serializing_if = "Option::is_none")]
    reason: Option<String>,
}

pub fn check(
    options: MachineOptions,
    folders: &[PathBuf],
    precision: Option<Precision>,
    console: &mut Console,
) -> Result<()> {
    let mut config = Config::default();
    options.apply_to(&mut config)?;
    let machine = Machine::new(&config);
    let mut devices = machine.select_all(&config.devices)?;
    if devices.is_empty() {
        devices = [vec![machine.host()?], machine.accelerators()].concat();
    }
    let mut checks = if folders.is_empty() { abreast_conformance::checks() } else { Vec::new() };
    for folder in folders {
        let found = OnnxCase::checks(folder)?;
        if found.is_empty() {
            refuse!("{} has no case: a case is a folder with model.onnx and test_data_set_0", folder.display());
        }
        checks.extend(found);
    }

    if matches!(precision, Some(Precision::F16)) {
        checks = checks.into_iter().map(Check::in_half_precision).collect();
    }
    let tallies: Vec<Tally> = devices.iter().map(|device| tally(device, &checks)).collect();
    if console.json {
        console.document(&json!({"devices": tallies}));
    } else {
        tallies.iter().for_each(|tally| print(tally, console));
    }
    match tallies.iter().map(|tally| tally.failed).sum() {
        0 => Ok(()),
        failed => Err(Failure::Run(format!("{} failed", super::count(failed, "case")))),
    }
}

fn tally(device: &Device, checks: &[Check]) -> Tally {
    let (mut tally, mut operators) = (Tally { id: device.id().to_string(), ..Tally::default() }, BTreeSet::new());
    for check in checks
        .iter()
        .progress_with(ProgressBar::new(checks.len() as u64).with_finish(indicatif::ProgressFinish::AndClear))
    {
        let (count, result, reason) = match check.run(device) {
            Outcome::Passed(ran) => {
                operators.extend(ran);
                (&mut tally.passed, "passed", None)
            }
            Outcome::Failed(reason) => (&mut tally.failed, "failed", Some(reason)),
            Outcome::Unsupported(reason) => (&mut tally.unsupported, "unsupported", Some(reason)),
        };
        *count += 1;
        tally.cases.push(CaseResult { part: check.part.name(), name: check.name.clone(), result, reason });
    }
    Tally { operators: operators.len(), ..tally }
}

fn print(tally: &Tally, console: &mut Console) {
    for wanted in ["unsupported", "failed"] {
        let cases = tally.cases.iter().filter(|case| case.result == wanted);
        console.table(cases.map(|case| [wanted.into(), case.name.clone(), case.reason.clone().unwrap_or_default()]));
    }
    let Tally { id, passed, failed, unsupported, operators, .. } = tally;
    console.line(format!(
        "{id}: {passed} passed, {failed} failed, {unsupported} unsupported; {operators} distinct operators ran."
    ));
}

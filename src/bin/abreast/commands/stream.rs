//! `abreast run` on folders: a file in for each request, and a file out.

use std::collections::{BTreeMap, VecDeque};
use std::fs;
use std::path::Path;
use std::time::Instant;

use abreast::{Event, Outputs, Report};
use indicatif::{ProgressBar, ProgressIterator};
use serde::Serialize;
use serde_json::json;

use super::count;
use super::summary::{Summary, named_tensors, summaries};
use crate::console::Console;
use crate::failure::{Failure, Result, in_file, refuse};
use crate::files::{PendingFile, numpy};
use crate::job::Job;
use crate::requests::{Request, requests};

/// How one request went.
#[derive(Default, Serialize)]
struct Answer {
    name: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    device: Option<String>,
    outputs: Vec<Summary>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    events: Vec<Event>,
    #[serde(skip_serializing_if = "Option::is_none")]
    error: Option<String>,
}

/// A request that fails doesn't stop the others.
pub fn run(job: &Job, output: Option<&Path>, console: &mut Console) -> Result<()> {
    let requests = requests(job.inputs.folders())?;
    output.map(|folder| prepare_folder(folder, job)).transpose()?;
    let submit = |request: &Request| {
        job.session.submit(job.inputs.of_request(request)?.given()).map_err(super::run::with_advice)
    };
    let (started, mut unread, mut pending) = (Instant::now(), requests.iter(), VecDeque::new());
    let (mut answers, mut failures, mut plan) = (Vec::new(), Vec::new(), None::<Report>);
    for request in requests.iter().progress_with(ProgressBar::new(requests.len() as u64)) {
        pending.extend(unread.by_ref().take(job.queue_depth.get() - pending.len()).map(submit));
        let Some(submitted) = pending.pop_front() else { break };
        let name = request.stem.to_string_lossy().into_owned();
        let outputs = submitted.and_then(|submitted| Ok(submitted.wait()?));
        let outputs = outputs.inspect(|outputs| _ = plan.get_or_insert_with(|| outputs.plan()));
        answers.push(match outputs.and_then(|outputs| answer(job, request, &outputs, output)) {
            Ok(answer) => Answer { name, ..answer },
            Err(failure) => {
                let error = Some(failure.message().into());
                failures.push((name.clone(), failure));
                Answer { name, error, ..Answer::default() }
            }
        });
    }
    report(job, &answers, plan, started.elapsed().as_secs_f64(), console);
    let Some((name, first)) = failures.first() else { return Ok(()) };
    let message = format!(
        "{} of {} failed; the first was {name:?}: {}",
        failures.len(),
        count(answers.len(), "request"),
        first.message()
    );
    let is_run_failure = failures.iter().any(|(_, failure)| matches!(failure, Failure::Run(_)));
    Err(if is_run_failure { Failure::Run(message) } else { Failure::Request(message) })
}

fn prepare_folder(folder: &Path, job: &Job) -> Result<()> {
    if folder.is_file() || crate::files::extension(folder) == "npz" {
        refuse!("the inputs are a folder, so the output must be one too, not {}", folder.display());
    }
    fs::create_dir_all(folder).map_err(in_file(folder))?;
    let real = folder.canonicalize().map_err(in_file(folder))?;
    if job.inputs.folders().iter().any(|inputs| inputs.input.file.canonicalize().is_ok_and(|inputs| inputs == real)) {
        refuse!("{} holds the inputs: write the outputs to another folder", folder.display());
    }
    Ok(())
}

fn answer(job: &Job, request: &Request, outputs: &Outputs, folder: Option<&Path>) -> Result<Answer> {
    let tensors = named_tensors(outputs);
    if let Some(folder) = folder {
        let mut name = request.stem.clone();
        name.push(".npz");
        numpy::write_archive(PendingFile::create(&folder.join(name))?, &tensors)?;
    }
    let device = outputs.first_device().map(|device| device.id().to_string());
    Ok(Answer { device, outputs: summaries(job, &tensors)?, events: outputs.events().to_vec(), ..Answer::default() })
}

fn report(job: &Job, answers: &[Answer], plan: Option<Report>, seconds: f64, console: &mut Console) {
    let done = answers.iter().filter(|answer| answer.error.is_none()).count();
    if console.json {
        let statistics = plan.as_ref().map(|plan| super::plan::statistics(plan, &job.session));
        console.document(
            &json!({"requests": answers, "runs_per_s": done as f64 / seconds, "plan": plan, "statistics": statistics}),
        );
        return;
    }
    let row = |answer: &Answer| {
        let winners = answer.outputs.iter().filter_map(Summary::winner);
        let notes = answer
            .events
            .iter()
            .map(Event::to_string)
            .chain(answer.error.iter().map(|error| format!("error: {error}")));
        [answer.name.clone(), Vec::from_iter(winners.chain(notes)).join("; ")]
    };
    console.table(answers.iter().map(row).filter(|[_, text]| !text.is_empty()));
    let mut by_device = BTreeMap::new();
    answers
        .iter()
        .filter_map(|answer| answer.device.as_ref())
        .for_each(|device| *by_device.entry(device).or_insert(0) += 1);
    let shares: String = by_device.iter().map(|(device, requests)| format!("; {requests} began on {device}")).collect();
    console.line(format!("Ran {} in {seconds:.2} s{shares}.", count(done, "request")));
    if let Some(plan) = plan.filter(|plan| plan.fallback_nodes > 0) {
        console.line(format!("{} fell back to the CPU; `abreast plan` says why.", count(plan.fallback_nodes, "node")));
    }
}

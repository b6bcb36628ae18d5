//! `abreast generate`, and `abreast plan` for a language model.

mod chat;
mod phases;

use std::path::PathBuf;
use std::time::{Duration, Instant};

use abreast::Tensor;
use abreast::generate::{Completion, Generation, Generator, Stop};
use abreast::io::{TENSOR_EXTENSIONS, TensorFile};
use serde_json::json;

pub use self::phases::plan;
use super::{count, milliseconds};
use crate::console::{Console, note};
use crate::destinations::Destination;
use crate::failure::{Result, refuse};
use crate::language_job::LanguageJob;

/// What a command has generated, and how long that took.
#[derive(Default)]
struct Outcome {
    completions: Vec<Completion>,
    /// Planning, compiling, tuning and warming up.
    preparation: Duration,
    prompt_time: Duration,
    token_time: Option<Duration>,
    /// From the start of the prompt to the last token.
    total_time: Duration,
}

pub fn generate(mut job: LanguageJob, output: Option<PathBuf>, profile: bool, console: &mut Console) -> Result<()> {
    let output = Destination::choose("output", output, job.output.as_deref());
    let output = output.map(|output| tensor_file(&job, &output)).transpose()?;
    let (mut outcome, wants_profile) = (Outcome::default(), profile || job.profile);
    let mut profile = None;
    if job.prompts.is_empty() {
        if wants_profile || output.is_some() {
            refuse!("a chat has no profile and no output file: give a prompt");
        }
        chat::converse(&mut job, &mut outcome, console)?;
    } else {
        let generation = job.generator.start(&job.prompts, &job.settings)?;
        // Only a reader of times wants to wait for tuning.
        if console.json || wants_profile {
            let started = Instant::now();
            job.generator.prepare(&generation)?;
            outcome.preparation = started.elapsed();
        }
        decode(&mut job.generator, generation.clone(), &mut outcome, console)?;
        profile = wants_profile.then(|| job.generator.profile(&generation)).transpose()?;
    }
    if let Some(file) = output {
        write_tokens(file, &outcome.completions)?;
    }

    if console.json {
        let mut document = describe(&job, &outcome);
        if let Some(profile) = &profile {
            document["profile"] = phases::describe_profile(profile);
        }
        console.document(&document);
    } else if let Some(profile) = &profile {
        phases::print_profile(profile, console);
        console.line(summary(&job, &outcome));
    } else {
        tracing::debug!("{}", summary(&job, &outcome));
    }
    Ok(())
}

/// Decodes to the end. Unless the result is JSON, one sequence is shown as it grows, and several once all have ended.
fn decode(
    generator: &mut Generator,
    mut generation: Generation,
    outcome: &mut Outcome,
    console: &mut Console,
) -> Result<()> {
    let (has_text, is_json) = (generator.model().has_tokenizer(), console.json);
    let streams = !is_json && generation.completions().len() == 1;
    let started = Instant::now();
    while !generation.is_done() {
        for piece in generator.advance(&mut generation)?.into_iter().filter(|_| streams) {
            let gap = if generation.completions()[0].tokens.len() > 1 { " " } else { "" };
            if console.stream(&if has_text { piece.text } else { format!("{gap}{}", piece.token) })?.is_break() {
                return Ok(());
            }
        }
    }
    outcome.total_time += started.elapsed();
    (outcome.prompt_time, outcome.token_time) = (generation.prompt_time(), generation.token_time());

    for completion in generation.completions().iter().filter(|_| !is_json) {
        let ids = || Vec::from_iter(completion.tokens.iter().map(u32::to_string)).join(" ");
        let rest = match (streams, has_text) {
            (true, _) => String::new(),
            (false, true) => completion.text.clone(),
            (false, false) => ids(),
        };
        let _ = console.stream(&(rest + "\n"))?;
        if completion.stop == Some(Stop::Context) {
            note(&format!("note: the text ends at the model's context of {} tokens", generator.model().context()));
        }
    }
    outcome.completions.extend(generation.into_completions());
    Ok(())
}

/// The keys of a sequence are at the top too, for the first.
fn describe(job: &LanguageJob, outcome: &Outcome) -> serde_json::Value {
    let mut document = json!(outcome.completions.first().cloned().unwrap_or_default());
    let (plan, tokens) = (job.generator.latest_plan(), new_tokens(outcome));
    document["load_ms"] = milliseconds(job.load_time + outcome.preparation).into();
    document["prompt_ms"] = milliseconds(outcome.prompt_time).into();
    document["token_ms"] = outcome.token_time.map(milliseconds).into();
    document["tokens_per_s"] = (tokens as f64 / outcome.total_time.as_secs_f64().max(1e-9)).into();
    document["sequences"] = json!(outcome.completions);
    document["files"] = job.generator.model().files().iter().map(|path| path.to_string_lossy()).collect();
    document["devices"] = json!(Vec::from_iter(plan.nodes_by_device().into_iter().map(|(device, _)| device)));
    document["fallback_nodes"] = plan.fallback_nodes.into();
    document["statistics"] = super::plan::statistics(&plan, &job.generator.scheduler().statistics());
    document
}

fn new_tokens(outcome: &Outcome) -> usize {
    outcome.completions.iter().map(|completion| completion.tokens.len()).sum()
}

fn summary(job: &LanguageJob, outcome: &Outcome) -> String {
    format!(
        "Generated {}. Loading took {:.1} ms, the prompt {:.3} ms, and a token {:.3} ms.",
        count(new_tokens(outcome), "token"),
        milliseconds(job.load_time + outcome.preparation),
        milliseconds(outcome.prompt_time),
        milliseconds(outcome.token_time.unwrap_or_default()),
    )
}

fn tensor_file(job: &LanguageJob, destination: &Destination) -> Result<TensorFile> {
    destination.claim(&mut job.protected_files()?, &TENSOR_EXTENSIONS)?;
    let file = TensorFile::create(&destination.path)?;
    if job.prompts.len() > 1 && !file.is_archive() {
        refuse!("{} can hold the tokens of only one sequence: name an .npz file", destination.path.display());
    }
    Ok(file)
}

fn write_tokens(file: TensorFile, completions: &[Completion]) -> Result<()> {
    let ids = |completion: &Completion| Tensor::vector(completion.tokens.iter().copied().map(i64::from).collect());
    let tensors: Vec<_> = completions.iter().map(ids).collect();
    let name = |position| if tensors.len() == 1 { "tokens".into() } else { format!("tokens[{position}]") };
    Ok(file.write(&Vec::from_iter(tensors.iter().enumerate().map(|(position, tensor)| (name(position), tensor))))?)
}

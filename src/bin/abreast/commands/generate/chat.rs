//! A conversation on standard input.

use std::io::{self, IsTerminal, Write};

use abreast::generate::{Message, Prompt};

use super::{Outcome, decode};
use crate::console::{Console, note};
use crate::failure::{Failure, Result, refuse};
use crate::language_job::LanguageJob;

/// Answers each line until the input ends. Without a chat template, each line is a prompt by itself.
pub(super) fn converse(job: &mut LanguageJob, outcome: &mut Outcome, console: &mut Console) -> Result<()> {
    let model = job.generator.model().clone();
    if model.takes_speech() {
        refuse!("the model transcribes speech: give it a recording with --input FILE.wav");
    }
    model.require_tokenizer()?;
    // This checks the settings before anyone has typed.
    job.generator.start(&[], &job.settings)?;
    let (is_chat, is_terminal) = (model.has_chat_template() && !job.framing.is_raw, io::stdin().is_terminal());
    if is_terminal {
        note("Type a message and press Enter. Ctrl-C ends the conversation.");
    }
    let mut messages: Vec<_> = job.framing.system.iter().cloned().collect();
    while !console.is_closed()
        && let Some(line) = next_line(is_terminal)?
    {
        messages.push(Message::user(&line));
        let prompt = if is_chat { Prompt::Messages(messages.clone()) } else { job.framing.prompt(line) };
        let generation = job.generator.start(&[prompt], &job.settings)?;
        decode(&mut job.generator, generation, outcome, console)?;
        messages.extend(outcome.completions.last().map(|reply| Message::assistant(&reply.text)));
    }
    if outcome.completions.is_empty() && !is_terminal && !console.is_closed() {
        refuse!("there is no prompt: use --prompt TEXT, or write lines to standard input");
    }
    Ok(())
}

/// The next line that is not blank.
fn next_line(is_terminal: bool) -> Result<Option<String>> {
    loop {
        if is_terminal {
            let _ = write!(io::stderr(), "> ");
        }
        let line = io::stdin().lines().next().transpose();
        let line = line.map_err(|cause| Failure::Request(format!("cannot read standard input: {cause}")))?;
        match line.as_deref().map(|line| line.trim_start_matches('\u{feff}')) {
            Some(blank) if blank.trim().is_empty() => {}
            text => return Ok(text.map(String::from)),
        }
    }
}

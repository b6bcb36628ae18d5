//! From prompts to batches: encoding and checking each, and grouping those that the model can take together.

use std::collections::VecDeque;
use std::sync::Arc;

use abreast_graph::Tensor;

use crate::error::refuse;
use crate::model::{Form, Parts, Suppression};
use crate::step::{Batch, Sampler, Source};
use crate::{Error, Message, Prompt, Result, speech};

/// What the model reads at once of a prompt: all its tokens, or one window of its recording.
#[derive(Clone)]
pub(crate) enum Part {
    Tokens(Arc<[u32]>),
    Samples(Arc<[f32]>),
}

impl Part {
    fn tokens(&self) -> &[u32] {
        if let Self::Tokens(tokens) = self { tokens } else { &[] }
    }

    fn samples(&self) -> &[f32] {
        if let Self::Samples(samples) = self { samples } else { &[] }
    }
}

pub(crate) struct Encoded {
    pub parts: Vec<Part>,
    /// The tokens whose text the new text continues, if it is not a reply.
    pub continued: Vec<u32>,
}

impl Encoded {
    pub fn token_count(&self) -> usize {
        self.parts.iter().map(|part| part.tokens().len()).sum()
    }
}

/// The parts that make up one batch, each with the position of its prompt.
pub(crate) type Group = Vec<(usize, Part)>;

pub(crate) fn encode(model: &Parts, prompts: &[Prompt]) -> Result<Vec<Encoded>> {
    prompts.iter().map(|prompt| encode_one(model, prompt)).collect()
}

fn encode_one(model: &Parts, prompt: &Prompt) -> Result<Encoded> {
    let (tokens, is_continued) = match (prompt, &model.whisper) {
        (Prompt::Speech(audio), Some(whisper)) => {
            let audio = audio.resampled(whisper.spectrogram.config.sampling_rate)?;
            let windows = speech::windows(audio.samples(), whisper.spectrogram.window_samples());
            let parts = windows.into_iter().map(|window| Part::Samples(audio.samples()[window].into())).collect();
            return Ok(Encoded { parts, continued: Vec::new() });
        }
        (_, Some(_)) => refuse!("the model transcribes speech, so its prompt must be a recording"),
        (Prompt::Speech(_), None) => refuse!("the model takes text, not a recording"),
        (Prompt::Text(text), None) if model.tokenizer()?.has_chat_template() => {
            (model.tokenizer()?.encode_chat(&[Message::user(text)])?, false)
        }
        (Prompt::Text(text) | Prompt::Raw(text), None) => (model.tokenizer()?.encode(text)?, true),
        (Prompt::Messages(messages), None) => (model.tokenizer()?.encode_chat(messages)?, false),
        (Prompt::Tokens(tokens), None) => (tokens.clone(), false),
    };
    check(&model.form, &tokens)?;
    let continued = if is_continued && model.form.encoder.is_none() { tokens.clone() } else { Vec::new() };
    Ok(Encoded { parts: vec![Part::Tokens(tokens.into())], continued })
}

fn check(form: &Form, tokens: &[u32]) -> Result<()> {
    if tokens.is_empty() {
        refuse!("the prompt has no tokens");
    }
    // An encoder's tokens take no room from the decoder's.
    let room = form.context.saturating_sub(usize::from(form.encoder.is_none()));
    if tokens.len() > room {
        return Err(Error::PastContext { tokens: tokens.len(), context: form.context, room });
    }
    if let Some(size) = form.vocabulary
        && let Some(token) = tokens.iter().find(|&&token| token as usize >= size)
    {
        refuse!("the prompt has token {token}, but the model's vocabulary has only {size}");
    }
    Ok(())
}

/// The first parts of all prompts, then the second parts and so on, in as few groups as the model allows.
pub(crate) fn groups(form: &Form, prompts: &[Encoded]) -> VecDeque<Group> {
    let mut groups = VecDeque::new();
    for round in 0..prompts.iter().map(|prompt| prompt.parts.len()).max().unwrap_or(0) {
        let mut of_round: Vec<Group> = Vec::new();
        for (sequence, prompt) in prompts.iter().enumerate() {
            let Some(part) = prompt.parts.get(round) else { continue };
            let suits = |group: &&mut Group| form.takes_padding() || group[0].1.tokens().len() == part.tokens().len();
            match of_round.iter_mut().find(suits).filter(|_| form.takes_batches()) {
                Some(group) => group.push((sequence, part.clone())),
                None => of_round.push(vec![(sequence, part.clone())]),
            }
        }
        groups.extend(of_round);
    }
    groups
}

/// The batch that starts a group. With an encoder, its sequences are only the decoder's start tokens.
pub(crate) fn batch(model: &Parts, group: &Group, sampler: Sampler, later: usize) -> Result<Batch> {
    let source = match (&model.whisper, &model.form.encoder) {
        (Some(whisper), _) => {
            let [bands, frames] = whisper.spectrogram.shape();
            let values = group.iter().flat_map(|(_, part)| whisper.spectrogram.of(part.samples())).collect();
            Some(Source { values: Tensor::new([group.len(), bands, frames], values)?, mask: None })
        }
        (None, Some(_)) => Some(padded_tokens(group)?),
        (None, None) => None,
    };
    let sequences = match source {
        Some(_) => vec![model.config.start_tokens.clone(); group.len()],
        None => group.iter().map(|(_, part)| part.tokens().to_vec()).collect(),
    };
    let (source, suppression) = (source.map(Arc::new), Suppression::AtStart);
    Ok(Batch { sequences, source, sampler, suppression, later, least_length: 0 })
}

/// An encoder's tokens, padded on the right.
fn padded_tokens(group: &Group) -> Result<Source> {
    let longest = group.iter().map(|(_, part)| part.tokens().len()).max().unwrap_or(0);
    let table = |entry: fn(Option<&u32>) -> i64| {
        let entries = group.iter().flat_map(|(_, part)| (0..longest).map(move |at| entry(part.tokens().get(at))));
        Tensor::new([group.len(), longest], entries.collect())
    };
    let values = table(|token| token.map_or(0, |&token| token.into()))?;
    Ok(Source { values, mask: Some(table(|token| token.is_some().into())?) })
}

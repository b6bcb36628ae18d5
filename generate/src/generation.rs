//! Sequences on their way from their prompts to their ends.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::{Duration, Instant};

use crate::batching::{self, Group};
use crate::model::{Sampling, Suppression};
use crate::step::{Batch, Decoder, Sampler};
use crate::text::TextStream;
use crate::{LanguageModel, Prompt, Result, Settings};

/// Why a sequence ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq, serde::Serialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Stop {
    /// The model chose an end token.
    End,
    /// It has as many new tokens as were asked for.
    MaxTokens,
    /// It fills the model's context.
    Context,
}

/// What has been generated for one prompt.
#[derive(Clone, Debug, Default, PartialEq, serde::Serialize)]
#[non_exhaustive]
pub struct Completion {
    /// The text of the new tokens, without control tokens. It is empty if the model has no tokenizer.
    pub text: String,
    /// The new tokens, with the end token if one came.
    pub tokens: Vec<u32>,
    /// How many tokens the prompt has.
    pub prompt_tokens: usize,
    /// How many of those were in the cache from an earlier prompt, and were not computed again.
    pub reused_tokens: usize,
    /// Why it ended, once it has.
    pub stop: Option<Stop>,
    /// The language of a recording, as a code such as `en`, if the model knows several.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub language: Option<String>,
}

/// One new token.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Piece {
    /// The position of its sequence's prompt.
    pub sequence: usize,
    /// Its id.
    pub token: u32,
    /// The text that it adds, in whole characters. That may be none.
    pub text: String,
}

/// Decoding that has begun, which [`Generator::advance`](crate::Generator::advance) takes one token further.
#[derive(Clone)]
pub struct Generation {
    model: LanguageModel,
    sampling: Sampling,
    max_tokens: usize,
    ignore_end: bool,
    completions: Vec<Completion>,
    sequences: Vec<Sequence>,
    waiting: VecDeque<Group>,
    active: Option<Active>,
    prompt_time: Duration,
    token_times: Vec<Duration>,
}

/// What belongs to a prompt, through all the groups that it is in.
#[derive(Clone)]
struct Sequence {
    random: fastrand::Rng,
    text: TextStream,
    /// The token of its language, once that is known.
    language: Option<u32>,
    groups_left: usize,
}

/// The group that is being decoded.
#[derive(Clone)]
struct Active {
    batch: Batch,
    /// For each of the batch's sequences, the position of its prompt, until it ends.
    members: Vec<Option<usize>>,
    /// Whether it has had no step yet.
    is_at_prompt: bool,
}

impl Active {
    fn new(batch: Batch, group: &Group) -> Self {
        Self { batch, members: group.iter().map(|(sequence, _)| Some(*sequence)).collect(), is_at_prompt: true }
    }
}

impl Generation {
    pub(crate) fn new(
        model: &LanguageModel,
        prompts: &[Prompt],
        settings: &Settings,
        seed: Option<u64>,
    ) -> Result<Self> {
        let (parts, sampling) = (&*model.0, settings.sampling(&model.0.config)?);
        let language = settings.language_token(parts.whisper.as_ref())?;
        let encoded = batching::encode(parts, prompts)?;
        let waiting = batching::groups(&parts.form, &encoded);
        let mut random = settings.seed.or(seed).map_or_else(fastrand::Rng::new, fastrand::Rng::with_seed);
        let mut generation = Self {
            model: model.clone(),
            sampling,
            max_tokens: settings.max_tokens.or(parts.config.max_tokens).unwrap_or(usize::MAX),
            ignore_end: settings.ignore_end,
            completions: Vec::new(),
            sequences: Vec::new(),
            waiting,
            active: None,
            prompt_time: Duration::ZERO,
            token_times: Vec::new(),
        };
        for prompt in &encoded {
            let stop = (generation.max_tokens == 0).then_some(Stop::MaxTokens);
            generation.completions.push(Completion { prompt_tokens: prompt.token_count(), stop, ..Default::default() });
            let text = TextStream::after(&prompt.continued);
            let groups_left = prompt.parts.len();
            generation.sequences.push(Sequence { random: random.fork(), text, language, groups_left });
        }
        Ok(generation)
    }

    /// What each prompt has got so far.
    pub fn completions(&self) -> &[Completion] {
        &self.completions
    }

    /// Like [`completions`](Self::completions), by value.
    pub fn into_completions(self) -> Vec<Completion> {
        self.completions
    }

    /// Whether every sequence has ended.
    pub fn is_done(&self) -> bool {
        self.completions.iter().all(|completion| completion.stop.is_some())
    }

    /// The time from the prompts' tokens, or their recordings, to the first new token.
    pub fn prompt_time(&self) -> Duration {
        self.prompt_time
    }

    /// The median time of a later step, which gives each sequence of a batch one token, if there has been one.
    pub fn token_time(&self) -> Option<Duration> {
        let mut times = self.token_times.clone();
        times.sort_unstable();
        times.get(times.len() / 2).copied()
    }

    pub(crate) fn is_for(&self, model: &LanguageModel) -> bool {
        Arc::ptr_eq(&self.model.0, &model.0)
    }

    /// The batch that the next step decodes, unless all have ended.
    pub(crate) fn batch(&mut self, decoder: &mut Decoder) -> Result<Option<&Batch>> {
        while self.active.is_none()
            && let Some(mut group) = self.waiting.front().cloned()
        {
            group.retain(|(sequence, _)| self.completions[*sequence].stop.is_none());
            self.active = (!group.is_empty()).then(|| self.begin(&group, decoder)).transpose()?;
            self.waiting.pop_front();
        }
        Ok(self.active.as_ref().map(|active| &active.batch))
    }

    fn begin(&mut self, group: &Group, decoder: &mut Decoder) -> Result<Active> {
        let (parts, members) = (&*self.model.0, group.iter().map(|(sequence, _)| *sequence));
        let generators = members.clone().map(|sequence| self.sequences[sequence].random.fork()).collect();
        let mut batch = batching::batch(parts, group, Sampler::new(self.sampling, generators), self.max_tokens)?;
        let Some(whisper) = &parts.whisper else { return Ok(Active::new(batch, group)) };

        if whisper.is_multilingual() && members.clone().any(|sequence| self.sequences[sequence].language.is_none()) {
            let mut detection = Batch {
                sequences: vec![whisper.language_prompt(); group.len()],
                sampler: Sampler::new(Sampling::GREEDY, Vec::new()),
                suppression: Suppression::AllButLanguages,
                ..batch.clone()
            };
            for (sequence, token) in members.clone().zip(decoder.next_tokens(&mut detection)?) {
                self.sequences[sequence].language.get_or_insert(token);
            }
        }
        for (tokens, sequence) in batch.sequences.iter_mut().zip(members.clone()) {
            let (language, completion) = (self.sequences[sequence].language, &mut self.completions[sequence]);
            *tokens = whisper.prompt(language);
            completion.prompt_tokens = tokens.len();
            completion.language = language.and_then(|token| whisper.language_code(token)).map(String::from);
        }
        Ok(Active::new(batch, group))
    }

    pub(crate) fn advance(&mut self, decoder: &mut Decoder) -> Result<Vec<Piece>> {
        let started = Instant::now();
        self.batch(decoder)?;
        let Some(active) = &mut self.active else { return Ok(Vec::new()) };
        let tokens = decoder.next_tokens(&mut active.batch)?;
        let is_prompt = std::mem::take(&mut active.is_at_prompt);
        active.batch.suppression = Suppression::InText;

        let (parts, mut pieces) = (&*self.model.0, Vec::with_capacity(tokens.len()));
        for (row, token) in tokens.into_iter().enumerate() {
            // A sequence that has ended stays in its batch, whose shape is then unchanged. Its tokens are dropped.
            let all_tokens = &mut active.batch.sequences[row];
            all_tokens.push(token);
            let is_full = all_tokens.len() >= parts.form.context;
            all_tokens.truncate(if is_full { 1 } else { usize::MAX });
            let Some(index) = active.members[row] else { continue };

            let (sequence, completion) = (&mut self.sequences[index], &mut self.completions[index]);
            if is_prompt && parts.form.encoder.is_none() {
                completion.reused_tokens = decoder.reused[row];
            }
            completion.tokens.push(token);
            let is_end = !self.ignore_end && parts.config.end_tokens.contains(&token);
            let has_all = completion.tokens.len() >= self.max_tokens;
            let stops = [(is_end, Stop::End), (has_all, Stop::MaxTokens), (is_full, Stop::Context)];
            if let Some((_, stop)) = stops.into_iter().find(|(holds, _)| *holds) {
                active.members[row] = None;
                sequence.groups_left -= 1;
                completion.stop =
                    if sequence.groups_left == 0 { Some(stop) } else { has_all.then_some(Stop::MaxTokens) };
            }

            let mut text = String::new();
            if let Some(tokenizer) = &parts.tokenizer {
                text = if is_end { text } else { sequence.text.push(tokenizer, token)? };
                text.extend(completion.stop.map(|_| sequence.text.finish(tokenizer)).transpose()?);
                completion.text.push_str(&text);
            }
            pieces.push(Piece { sequence: index, token, text });
        }
        self.active.take_if(|active| active.members.iter().all(Option::is_none));
        match is_prompt {
            true if self.prompt_time.is_zero() => self.prompt_time = started.elapsed(),
            true => {}
            false => self.token_times.push(started.elapsed()),
        }
        Ok(pieces)
    }
}

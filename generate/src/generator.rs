//! A language model on devices.

use std::time::{Duration, Instant};

use abreast_scheduler::{Options, Profile, Report, Scheduler};

use crate::error::refuse;
use crate::step::{Batch, Decoder};
use crate::{Completion, Generation, LanguageModel, Piece, Prompt, Result, Settings};

/// Devices record a step over its first few runs, and replay it after that.
const WARM_UP_RUNS: usize = 4;

/// Runs that have taken this long have little left to gain from warming up.
const WARM_UP_TIME: Duration = Duration::from_millis(300);

/// Something about the two phases of decoding.
#[derive(Clone, Debug, serde::Serialize)]
pub struct Phases<T> {
    /// For the step that ends the prompt and gives the first token, which is also called prefill.
    pub prompt: T,
    /// For a later step, which takes one token and gives the next.
    pub token: T,
}

/// A [`LanguageModel`] on a set of devices, with one KV cache.
///
/// The cache outlives each request. So a prompt that starts as the last sequence did, as the next turn of a conversation
/// does, costs only its new tokens.
pub struct Generator {
    decoder: Decoder,
}

impl Generator {
    /// Nothing is placed or compiled until a prompt comes.
    pub fn new(model: &LanguageModel, options: Options) -> Result<Self> {
        Ok(Self { decoder: Decoder::new(model, options)? })
    }

    /// The model that it runs.
    pub fn model(&self) -> &LanguageModel {
        &self.decoder.model
    }

    /// What runs its steps, and knows its devices.
    pub fn scheduler(&self) -> &Scheduler {
        &self.decoder.scheduler
    }

    /// Decodes each prompt to its end. They run as one batch, if the model's export allows that.
    pub fn generate(&mut self, prompts: &[Prompt], settings: &Settings) -> Result<Vec<Completion>> {
        let mut generation = self.start(prompts, settings)?;
        self.finish(&mut generation)?;
        Ok(generation.into_completions())
    }

    /// Checks and encodes the prompts, and runs nothing yet.
    pub fn start(&self, prompts: &[Prompt], settings: &Settings) -> Result<Generation> {
        Generation::new(self.model(), prompts, settings, self.scheduler().options().seed)
    }

    /// Gives the next token of each sequence that is under way, or none once the generation [is done](Generation::is_done).
    ///
    /// Generations may take turns, though each then fills the cache again.
    pub fn advance(&mut self, generation: &mut Generation) -> Result<Vec<Piece>> {
        self.check_owns(generation)?;
        generation.advance(&mut self.decoder)
    }

    /// Advances a generation until it is done.
    pub fn finish(&mut self, generation: &mut Generation) -> Result<()> {
        while !generation.is_done() {
            self.advance(generation)?;
        }
        Ok(())
    }

    /// Plans, compiles, tunes and warms up for a generation that has not begun, so that its times are those of a busy
    /// server. Without this, a GPU starts sooner and tunes in the background. It empties the cache.
    pub fn prepare(&mut self, generation: &Generation) -> Result<()> {
        self.check_owns(generation)?;
        let Some(batch) = generation.clone().batch(&mut self.decoder)?.cloned() else { return Ok(()) };
        let prompt_length = batch.sequences.iter().map(Vec::len).max().unwrap_or(0);
        self.decoder.prepare_prompts(&batch)?;

        // The CPU tunes and records nothing, and is too slow over a prompt to compute it twice.
        let is_on_host = self.scheduler().devices().iter().all(|device| *device == self.scheduler().options().host);
        let later = if is_on_host { 0 } else { batch.later };

        // A token's step has the same shapes after the shortest prompt, which is much quicker to compute.
        let mut short = Batch { least_length: prompt_length, ..batch.clone() };
        short.sequences.iter_mut().for_each(|tokens| tokens.truncate(1));
        let steps = WARM_UP_RUNS.min(self.model().context());
        for step in 0..steps {
            self.step(&mut short)?;
            if step == steps / 2 {
                self.decoder.prepare_latest(prompt_length..prompt_length.saturating_add(later))?;
            }
        }

        let started = Instant::now();
        for _ in (0..WARM_UP_RUNS).take_while(|_| !is_on_host && started.elapsed() < WARM_UP_TIME) {
            self.decoder.forget();
            self.step(&mut batch.clone())?;
        }
        self.decoder.forget();
        Ok(())
    }

    /// Where each node ran in the latest step, and why.
    pub fn latest_plan(&self) -> Report {
        self.decoder.report_latest()
    }

    /// Where each node runs, and why. It runs a generation's prompts and one more token, on a copy.
    pub fn plan(&mut self, generation: &Generation) -> Result<Phases<Report>> {
        self.after_each_phase(generation, |decoder| Ok(decoder.report_latest()))
    }

    /// Like [`plan`](Self::plan), and times each kernel. Of a prompt that is fed in chunks, it times the last.
    pub fn profile(&mut self, generation: &Generation) -> Result<Phases<Profile>> {
        self.after_each_phase(generation, Decoder::profile_latest)
    }

    fn after_each_phase<T>(
        &mut self,
        generation: &Generation,
        examine: impl Fn(&mut Decoder) -> Result<T>,
    ) -> Result<Phases<T>> {
        self.check_owns(generation)?;
        let Some(mut batch) = generation.clone().batch(&mut self.decoder)?.cloned() else {
            refuse!("no token is left to generate, so there is nothing to plan")
        };
        // The first run makes the empty cache, which is no part of either phase.
        self.step(&mut batch.clone())?;
        self.decoder.forget();
        self.step(&mut batch)?;
        let prompt = examine(&mut self.decoder)?;
        self.step(&mut batch)?;
        Ok(Phases { prompt, token: examine(&mut self.decoder)? })
    }

    /// Adds the next token to each sequence.
    fn step(&mut self, batch: &mut Batch) -> Result<()> {
        let tokens = self.decoder.next_tokens(batch)?;
        batch.sequences.iter_mut().zip(tokens).for_each(|(sequence, token)| sequence.push(token));
        Ok(())
    }

    fn check_owns(&self, generation: &Generation) -> Result<()> {
        if !generation.is_for(self.model()) {
            refuse!("the generation was started with another model");
        }
        Ok(())
    }
}

//! What a caller asks for.

use std::path::Path;

use abreast_io::Audio;

use crate::error::refuse;
use crate::model::{Config, Sampling, Whisper};
use crate::{Error, Message, Result};

/// What one sequence starts from.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub enum Prompt {
    /// A user's message if the model has a chat template, and otherwise the text as it is.
    Text(String),
    /// Text that goes through no template. The names of special tokens in it stand for those tokens.
    Raw(String),
    /// A conversation for the model's chat template, which the model continues as the assistant.
    Messages(Vec<Message>),
    /// Token ids, used as they are. They need no tokenizer.
    Tokens(Vec<u32>),
    /// A recording for Whisper to transcribe, of any length.
    Speech(Audio),
}

impl Prompt {
    /// Reads token ids from a tensor file: one prompt from a vector, or one from each row of a matrix.
    pub fn read_tokens(path: impl AsRef<Path>) -> Result<Vec<Self>> {
        let path = path.as_ref();
        let tensor = abreast_io::read_tensor(path)?;
        let length = match *tensor.shape() {
            [length] | [_, length] if tensor.dtype().is_integer() && tensor.elements() > 0 => length,
            _ => return Err(Error::file(path, format!("it holds {}, not a vector or a matrix of ids", tensor.ty()))),
        };
        let id = |id: &i128| u32::try_from(*id).map_err(|_| Error::file(path, format!("{id} is not a token id")));
        let prompt = |row: &[i128]| row.iter().map(id).collect::<Result<_>>().map(Self::Tokens);
        tensor.to_wide::<i128>()?.chunks(length).map(prompt).collect()
    }
}

impl From<&str> for Prompt {
    fn from(text: &str) -> Self {
        Self::Text(text.into())
    }
}

/// How tokens are chosen, and when to stop. Whatever is `None` is as the model's own files say.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct Settings {
    /// The most new tokens for each sequence. Without a limit, it goes on to the end token or the end of the context.
    pub max_tokens: Option<usize>,
    /// Whether to go on past the end token.
    pub ignore_end: bool,
    /// What the logits are divided by. With 0, the most likely token is always chosen.
    pub temperature: Option<f32>,
    /// Sample only from this many of the most likely tokens. With 0, there is no such limit.
    pub top_k: Option<usize>,
    /// Sample only from the fewest most likely tokens whose probabilities add up to this.
    pub top_p: Option<f32>,
    /// By what factor the logits of tokens that the sequence already has are lowered. With 1, they are not.
    pub repetition_penalty: Option<f32>,
    /// Makes sampling repeatable. By default it is the session's seed, or else new each time.
    pub seed: Option<u64>,
    /// The language of a recording, as a code such as `en`. By default Whisper detects it.
    pub language: Option<String>,
}

impl Settings {
    /// Checks the settings for sampling, and fills in the model's own.
    pub(crate) fn sampling(&self, model: &Config) -> Result<Sampling> {
        let (own, asks_to_sample) = (model.sampling, self.top_k.is_some() || self.top_p.is_some());
        let usual_temperature = if own.temperature == 0.0 && asks_to_sample { 1.0 } else { own.temperature };
        let temperature = self.temperature.unwrap_or(usual_temperature);
        let top_p = self.top_p.unwrap_or(own.top_p);
        let repetition_penalty = self.repetition_penalty.unwrap_or(own.repetition_penalty);
        if !(temperature.is_finite() && temperature >= 0.0) {
            refuse!("the temperature must be 0 or more, not {temperature}");
        }
        if !(top_p > 0.0 && top_p <= 1.0) {
            refuse!("top-p must be above 0 and at most 1, not {top_p}");
        }
        if !(repetition_penalty.is_normal() && repetition_penalty > 0.0) {
            refuse!("the repetition penalty must be above 0, not {repetition_penalty}");
        }
        Ok(Sampling { temperature, top_k: self.top_k.unwrap_or(own.top_k), top_p, repetition_penalty })
    }

    /// The token of the language that was asked for, if the model has tokens for languages.
    pub(crate) fn language_token(&self, whisper: Option<&Whisper>) -> Result<Option<u32>> {
        match (&self.language, whisper) {
            (Some(code), Some(whisper)) => whisper.language_token(code),
            (Some(_), None) => refuse!("only a model that transcribes speech takes a language"),
            (None, _) => Ok(None),
        }
    }
}

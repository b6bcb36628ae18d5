//! Text that grows token by token.

use super::Tokenizer;
use crate::Result;

/// Turns new tokens into new text, and holds back a character until all its bytes have come.
///
/// A token's text depends on its neighbours, as its leading space may. So new tokens are decoded after the last ones
/// that were shown, whose text is then taken off again.
#[derive(Clone)]
pub(crate) struct TextStream {
    tokens: Vec<u32>,
    /// How many of them are there only as that context.
    shown: usize,
}

impl TextStream {
    /// A stream that continues the text of these tokens.
    pub fn after(tokens: &[u32]) -> Self {
        Self { tokens: tokens.to_vec(), shown: tokens.len() }
    }

    /// The text that a token completes, which may be none.
    pub fn push(&mut self, tokenizer: &Tokenizer, token: u32) -> Result<String> {
        if !tokenizer.has_text(token) {
            return Ok(String::new());
        }
        self.tokens.push(token);
        let text = tokenizer.decode(&self.tokens)?;
        if text.ends_with(char::REPLACEMENT_CHARACTER) { Ok(String::new()) } else { self.show(tokenizer, &text) }
    }

    /// What was held back. Bytes that make no character become U+FFFD.
    pub fn finish(&mut self, tokenizer: &Tokenizer) -> Result<String> {
        let text = tokenizer.decode(&self.tokens)?;
        self.show(tokenizer, &text)
    }

    fn show(&mut self, tokenizer: &Tokenizer, text: &str) -> Result<String> {
        let context = tokenizer.decode(&self.tokens[..self.shown])?;
        self.tokens.drain(..self.shown);
        self.shown = self.tokens.len();
        // Stray bytes can spoil the text of the bytes before them.
        text.strip_prefix(&context).map_or_else(|| tokenizer.decode(&self.tokens), |new| Ok(new.to_owned()))
    }
}

//! Text to tokens, and tokens to text.

mod stream;
mod template;
mod tokenizer;

pub(crate) use self::stream::TextStream;
pub use self::template::Message;
pub(crate) use self::tokenizer::Tokenizer;

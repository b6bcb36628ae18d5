//! A conversation with a language model. Each reply is shown as it grows, and each turn costs only its new tokens.
//!
//! ```sh
//! scripts/export_language_models.py configs/models
//! cargo run --release --example chat configs/models/smollm2-int4 [DEVICE]
//! ```

use std::io::{BufRead, Write};

use abreast::Config;
use abreast::generate::{Generator, LanguageModel, Message, Prompt, Settings, generator};

type Result<T> = std::result::Result<T, Box<dyn std::error::Error + Send + Sync>>;

/// Answers each line of `questions`, and gives the whole conversation.
pub fn converse(generator: &mut Generator, questions: impl BufRead, mut screen: impl Write) -> Result<Vec<Message>> {
    let mut settings = Settings::default();
    settings.max_tokens = Some(200);

    let mut messages = Vec::new();
    for question in questions.lines() {
        messages.push(Message::user(question?));
        // The generator finds that this starts with the tokens in its cache.
        let mut generation = generator.start(&[Prompt::Messages(messages.clone())], &settings)?;
        while !generation.is_done() {
            for piece in generator.advance(&mut generation)? {
                write!(screen, "{}", piece.text)?;
                screen.flush()?;
            }
        }
        writeln!(screen)?;
        messages.push(Message::assistant(&generation.completions()[0].text));
    }
    Ok(messages)
}

fn main() -> Result<()> {
    let mut arguments = std::env::args().skip(1);
    let model = LanguageModel::load(arguments.next().ok_or("give the folder of a language model")?)?;
    let config = arguments.next().map_or_else(|| Ok(Config::default()), |devices| Config::default().on(&devices))?;
    converse(&mut generator(&model, &config)?, std::io::stdin().lock(), std::io::stdout())?;
    Ok(())
}

//! Chat templates: the Jinja programs with which a model turns a conversation into its prompt.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use abreast_io::{read_json, read_text};
use minijinja::syntax::SyntaxConfig;
use minijinja::value::Kwargs;
use minijinja::{Environment, ErrorKind, Value, context};
use serde::Deserialize;

use crate::{Error, Result};

const MAX_TEMPLATE_MEBIBYTES: u32 = 1;

/// How many instructions a template may run, and how many more for each message. Real ones need a few hundred.
const FUEL: u64 = 1_000_000;
const FUEL_PER_MESSAGE: u64 = 10_000;

/// One turn of a conversation.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Message {
    /// Who speaks: `system`, `user` or `assistant`, or another role that the model's template knows.
    pub role: String,
    /// What they say.
    pub content: String,
}

impl Message {
    /// Instructions for the whole conversation.
    pub fn system(content: impl Into<String>) -> Self {
        Self { role: "system".into(), content: content.into() }
    }

    /// What the user says.
    pub fn user(content: impl Into<String>) -> Self {
        Self { role: "user".into(), content: content.into() }
    }

    /// What the model has replied.
    pub fn assistant(content: impl Into<String>) -> Self {
        Self { role: "assistant".into(), content: content.into() }
    }
}

#[derive(Default, Deserialize)]
#[serde(expecting = "a JSON object")]
struct TokenizerConfig {
    chat_template: Option<Templates>,
    /// Among them are the named tokens, such as `bos_token`, which templates read.
    #[serde(flatten)]
    others: BTreeMap<String, serde_json::Value>,
}

#[derive(Deserialize)]
#[serde(untagged, expecting = "chat_template to be text, or a list of named templates")]
enum Templates {
    One(String),
    Named(Vec<NamedTemplate>),
}

#[derive(Deserialize)]
struct NamedTemplate {
    name: String,
    template: String,
}

pub(super) struct ChatTemplate {
    path: PathBuf,
    source: String,
    named_tokens: Vec<(String, String)>,
}

impl ChatTemplate {
    /// The template in `own_file`, or else the one in the tokenizer's `config`.
    pub fn read(config: Option<&Path>, own_file: Option<&Path>) -> Result<Option<Self>> {
        let TokenizerConfig { chat_template, others } = config.map(read_json).transpose()?.unwrap_or_default();
        let source = match (own_file, chat_template) {
            (Some(path), _) => Some(read_text(path, MAX_TEMPLATE_MEBIBYTES)?),
            (None, Some(Templates::One(source))) => Some(source),
            (None, Some(Templates::Named(all))) => {
                all.into_iter().find(|named| named.name == "default").map(|named| named.template)
            }
            (None, None) => None,
        };
        let named_token = |(name, value): (String, serde_json::Value)| {
            let text = value.as_str().or(value["content"].as_str())?;
            name.ends_with("_token").then(|| (name, text.to_owned()))
        };
        let named_tokens = others.into_iter().filter_map(named_token).collect();
        let path = own_file.or(config).map(PathBuf::from);
        Ok(path.zip(source).map(|(path, source)| Self { path, source: without_training_tags(&source), named_tokens }))
    }

    /// The text that asks for the assistant's next turn. The messages are values, and never part of the template.
    pub fn render(&self, messages: &[Message]) -> Result<String> {
        let render = || {
            let mut environment = Environment::new();
            // These are the settings and functions of Hugging Face's transformers, for which templates are written.
            environment.set_syntax(SyntaxConfig::builder().trim_blocks(true).lstrip_blocks(true).build()?);
            environment.set_unknown_method_callback(minijinja_contrib::pycompat::unknown_method_callback);
            environment.add_function("raise_exception", raise_exception);
            environment.add_function("strftime_now", strftime_now);
            environment.add_filter("tojson", to_json);
            environment.set_fuel(Some(FUEL + FUEL_PER_MESSAGE * messages.len() as u64));
            for (name, text) in &self.named_tokens {
                environment.add_global(name.as_str(), text.as_str());
            }
            let entry = |Message { role, content }: &Message| context!(role => role, content => content);
            let messages = Value::from_iter(messages.iter().map(entry));
            let variables = context!(messages => messages, add_generation_prompt => true, tools => (), documents => ());
            environment.render_named_str("chat template", &self.source, variables)
        };
        render().map_err(|cause| Error::file(&self.path, format!("its chat template fails: {cause}")))
    }
}

/// The present date and time in UTC. Some templates put it in their system message.
fn strftime_now(format: &str) -> Result<String, minijinja::Error> {
    let mut text = String::new();
    match chrono::Utc::now().format(format).write_to(&mut text) {
        Ok(()) => Ok(text),
        Err(_) => Err(minijinja::Error::new(ErrorKind::InvalidOperation, format!("{format:?} is not a date's format"))),
    }
}

/// Jinja's own filter escapes what HTML gives a meaning to. A prompt is not HTML, so that is undone.
fn to_json(value: &Value, indent: Option<Value>, keywords: Kwargs) -> Result<String, minijinja::Error> {
    let _: Option<bool> = keywords.get("ensure_ascii")?;
    let escaped = minijinja::filters::tojson(value, indent, keywords)?.to_string();
    let restore = |part: &str| {
        let undo =
            |text: String, letter: char| text.replace(&format!("\\u{:04x}", u32::from(letter)), &letter.to_string());
        "<>&'".chars().fold(part.to_owned(), undo)
    };
    // What follows an escaped backslash is no escape.
    Ok(Vec::from_iter(escaped.split(r"\\").map(restore)).join(r"\\"))
}

fn raise_exception(message: String) -> Result<Value, minijinja::Error> {
    Err(minijinja::Error::new(ErrorKind::InvalidOperation, message))
}

/// Transformers has a `generation` block of its own, which marks the assistant's text for training and changes nothing.
fn without_training_tags(source: &str) -> String {
    let mut source = source.to_owned();
    for (open, close) in [("{% ", " %}"), ("{%- ", " %}"), ("{% ", " -%}"), ("{%- ", " -%}")] {
        for (tag, neutral) in [("generation", "if true"), ("endgeneration", "endif")] {
            source = source.replace(&format!("{open}{tag}{close}"), &format!("{open}{neutral}{close}"));
        }
    }
    source
}

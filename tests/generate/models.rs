//! The test models, and what ONNX Runtime makes of them.

use std::fs;
use std::path::{Path, PathBuf};

use abreast::Config;
use abreast::generate::{Completion, Generator, LanguageModel, Prompt, Settings, generator};
use abreast::io::{read_audio, read_json};
use serde::Deserialize;
use serde_json::Value;

use crate::support::Folder;

pub const DECODERS: [&str; 8] = [
    "genai",
    "transformers-js",
    "counts-by-mask",
    "opset24",
    "multi-head",
    "optimum",
    "optimum-merged",
    "optimum-separate",
];
pub const WITH_ENCODERS: [&str; 4] = ["t5-merged", "t5-separate", "whisper-merged", "whisper-separate"];

/// The tiny models' ids for `<s>` and `</s>`. A byte's id is its value.
pub const BEGIN: u32 = 257;
pub const END: u32 = 258;

#[derive(Deserialize)]
pub struct Case {
    #[serde(default)]
    pub prompt: Vec<u32>,
    /// What that prompt is the tokens of.
    pub text: Option<String>,
    pub recording: Option<PathBuf>,
    pub language: Option<String>,
    pub tokens: Vec<u32>,
    /// The text of those tokens.
    pub decoded: Option<String>,
}

#[derive(Deserialize)]
pub struct Fixture {
    #[serde(skip)]
    pub folder: PathBuf,
    pub cases: Vec<Case>,
    /// The first case's tokens under a repetition penalty of 1.5.
    #[serde(default)]
    pub penalized: Vec<u32>,
    /// After the second case's prompt.
    #[serde(default)]
    pub logits: Vec<f64>,
}

impl Fixture {
    pub fn tiny(name: &str) -> Self {
        Self::read("decoders", name)
    }

    pub fn real(name: &str) -> Self {
        Self::read("language-models", name)
    }

    fn read(kind: &str, name: &str) -> Self {
        let folder = Path::new(&std::env::var_os("ABREAST_TEST_DATA").unwrap()).join(kind).join(name);
        let fixture = read_json(folder.join("expected.json")).unwrap();
        Self { folder, ..fixture }
    }

    /// Copies it to `model` in a new folder, in which the command can run.
    pub fn copy(&self) -> Folder {
        let copy = Folder::new();
        for subfolder in ["", "onnx"] {
            for entry in fs::read_dir(self.folder.join(subfolder)).into_iter().flatten() {
                let path = entry.unwrap().path();
                if path.is_file() {
                    let name = path.strip_prefix(&self.folder).unwrap().display();
                    copy.write(&format!("model/{name}"), fs::read(&path).unwrap());
                }
            }
        }
        copy
    }

    /// A copy with this `generation_config.json`, and no `genai_config.json` to overrule it.
    pub fn configured(&self, keys: Value) -> Folder {
        let copy = self.copy();
        if fs::remove_file(copy.path("model/genai_config.json")).is_ok() {
            copy.write("model/config.json", fs::read(self.folder.join("../optimum/config.json")).unwrap());
        }
        copy.write("model/generation_config.json", keys.to_string());
        copy
    }

    pub fn prompt(&self, case: &Case) -> Prompt {
        match (&case.recording, &case.text) {
            (Some(name), _) => Prompt::Speech(read_audio(self.folder.join(name)).unwrap()),
            (None, Some(text)) => Prompt::Text(text.clone()),
            (None, None) => Prompt::Tokens(case.prompt.clone()),
        }
    }

    pub fn on_cpu(&self) -> Generator {
        on_cpu(&self.folder)
    }
}

/// Only this device.
pub fn config(device: &str) -> Config {
    let mut config = Config::default().on(device).unwrap();
    config.cache_dir = Some(Path::new(env!("CARGO_TARGET_TMPDIR")).join("kernels"));
    config.fallback = false;
    config
}

pub fn open(folder: &Path, config: &Config) -> Generator {
    generator(&LanguageModel::load(folder).unwrap(), config).unwrap()
}

pub fn on_cpu(folder: &Path) -> Generator {
    open(folder, &config("cpu"))
}

/// This many greedy tokens.
pub fn exactly(count: usize) -> Settings {
    let mut settings = Settings::default();
    (settings.max_tokens, settings.ignore_end, settings.temperature) = (Some(count), true, Some(0.0));
    settings
}

#[track_caller]
pub fn complete(generator: &mut Generator, prompt: Prompt, settings: &Settings) -> Completion {
    generator.generate(&[prompt], settings).unwrap().remove(0)
}

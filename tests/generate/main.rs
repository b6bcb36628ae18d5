//! Language and speech models, against the tokens that ONNX Runtime decodes.
//!
//! It reads `ABREAST_TEST_DATA`, `ABREAST_TEST_FULL` and `ABREAST_REQUIRE_DRIVERS`, as `tests/devices` does. The tiny
//! models come from `scripts/generate_decoders.py`, and the real ones from `scripts/test --full`.

#[path = "../../examples/chat.rs"]
#[allow(dead_code, reason = "it has its own `main`")]
mod chat;
mod command;
mod forms;
mod models;
mod sampling;
mod sequences;
#[path = "../product/support.rs"]
#[allow(dead_code, reason = "it is shared")]
mod support;
mod text;

use abreast::{Config, Machine};
use abreast_conformance::is_required;
use libtest_mimic::{Arguments, Trial};

use self::models::{DECODERS, Fixture, WITH_ENCODERS};

/// Software drivers compile slowly, so by default they run one model for each way in which a cache works.
const ON_EVERY_DEVICE: [&str; 4] = ["genai", "opset24", "optimum", "whisper-merged"];

const REAL: [&str; 5] = ["smollm2-f32", "smollm2-optimum", "distilgpt2", "t5-small", "whisper-tiny"];

#[derive(Default)]
struct Trials(Vec<Trial>);

impl Trials {
    fn add(&mut self, name: String, can_run: bool, test: impl FnOnce() + Send + 'static) {
        let has_data = std::env::var_os("ABREAST_TEST_DATA").is_some();
        let body = || {
            test();
            Ok(())
        };
        self.0.push(Trial::test(name, body).with_ignored_flag(!can_run || !has_data));
    }
}

fn main() {
    let (mut trials, is_full) = (Trials::default(), std::env::var_os("ABREAST_TEST_FULL").is_some());
    let machine = Machine::new(&Config::default());
    for device in ["cpu", "cuda", "vulkan", "opencl"] {
        let is_there = is_required(device) || machine.select(&device.parse().unwrap()).is_ok();
        let tiny = DECODERS.iter().chain(&WITH_ENCODERS).map(|&name| (name, Fixture::tiny as fn(&str) -> Fixture));
        for (name, load) in tiny.chain(REAL.map(|name| (name, Fixture::real as _))) {
            let is_quick = !REAL.contains(&name) && (device == "cpu" || ON_EVERY_DEVICE.contains(&name));
            let can_run = is_there && (is_quick || is_full);
            trials.add(format!("{device}::{name}::whole"), can_run, move || forms::whole(&load(name), device));
            if device != "cpu" {
                trials.add(format!("{device}::{name}::split"), can_run, move || forms::split(&load(name), device));
            }
        }
        trials.add(format!("{device}::sampling"), is_there, move || sampling::distributions(device));
    }
    for name in DECODERS.into_iter().chain(WITH_ENCODERS) {
        trials.add(format!("batches::{name}"), true, move || sequences::batches(&Fixture::tiny(name)));
        trials.add(format!("in_place::{name}"), true, move || forms::copies_no_cache(&Fixture::tiny(name)));
    }
    for name in DECODERS {
        trials.add(format!("conversations::{name}"), true, move || sequences::conversations(&Fixture::tiny(name)));
        trials.add(format!("context::{name}"), true, move || sequences::each_ends_on_its_own(&Fixture::tiny(name)));
    }
    for (name, test) in [sampling::TESTS, sequences::TESTS, text::TESTS, command::TESTS].concat() {
        trials.add(name.into(), true, test);
    }
    trials.add("real::the_runs_in_configs".into(), is_full, command::the_runs_in_configs);
    libtest_mimic::run(&Arguments::from_args(), trials.0).exit()
}

/// Some functions with their names.
macro_rules! tests {
    ($($test:ident),+ $(,)?) => {
        pub const TESTS: &[(&str, fn())] = &[$((stringify!($test), $test)),+];
    };
}

pub(crate) use tests;

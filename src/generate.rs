//! Decoding text with language and speech models. It needs the feature `generate`.
//!
//! ```no_run
//! use abreast::Config;
//! use abreast::generate::{LanguageModel, Settings, generator};
//!
//! let model = LanguageModel::load("models/smollm2-int4")?;
//! let mut generator = generator(&model, &Config::default())?;
//! let replies = generator.generate(&["Why is the sky blue?".into()], &Settings::default())?;
//! println!("{}", replies[0].text);
//! # Ok::<(), abreast::Error>(())
//! ```

pub use abreast_generate::*;

use crate::{Config, Machine, Policy};

/// A language model on the devices that `config` chooses.
///
/// The default policy is [`Policy::Priority`], with the accelerators first. Measuring would time a whole prompt on the
/// CPU, and could put the prompt and the tokens, which share a cache, on different devices.
pub fn generator(model: &LanguageModel, config: &Config) -> crate::Result<Generator> {
    generator_on(model, config, &Machine::new(config))
}

/// Like [`generator`], on devices that others may share. Generators of one model then have one copy of its weights,
/// and each has its own cache.
pub fn generator_on(model: &LanguageModel, config: &Config, machine: &Machine) -> crate::Result<Generator> {
    let config = Config { policy: config.policy.or(Some(Policy::Priority)), ..config.clone() };
    Ok(Generator::new(model, crate::session::scheduler_options(&config, machine)?)?)
}

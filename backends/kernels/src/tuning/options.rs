//! What the user may choose about tuning.

use std::str::FromStr;
use std::time::Duration;

use abreast_hal::backend::{BackendOption, Settings};
use abreast_hal::{Error, Result};

/// How an operator's method is chosen. Methods add in different orders, so their last bits differ.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Tuning {
    /// By timing the candidates, in the background or when asked to, unless the cache has the answer.
    #[default]
    Measure,
    /// By the shape alone. No vendor's library is used.
    Off,
}

impl FromStr for Tuning {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        match text {
            "measure" => Ok(Self::Measure),
            "off" => Ok(Self::Off),
            _ => Err("write measure or off"),
        }
    }
}

/// How one device is tuned.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct TuningOptions {
    /// Whether it is.
    pub tuning: Tuning,
    /// How long the background thread may spend compiling and timing candidates, in all.
    pub budget: Duration,
    /// How long after a model's first run the background thread may start to compile for it. A compiler can't be
    /// interrupted, so this keeps a short process from waiting for one when it exits.
    pub delay: Duration,
}

impl Default for TuningOptions {
    fn default() -> Self {
        Self { tuning: Tuning::default(), budget: Duration::from_secs(120), delay: Duration::from_secs(1) }
    }
}

impl TuningOptions {
    /// The options that [`with_settings`](Self::with_settings) reads, for a back end to list among its own.
    pub fn declared() -> Vec<BackendOption> {
        let tuning = "`measure` (the default) times candidate kernels; `off` gives the same bits in every run";
        let budget = "the seconds that each device may spend tuning in the background; 120 by default";
        vec![BackendOption::new("tuning", tuning), BackendOption::new("tuning_budget", budget)]
    }

    /// These options, with whatever the user has set in their place.
    pub fn with_settings(mut self, settings: &Settings) -> Result<Self> {
        self.tuning = settings.option("tuning")?.unwrap_or(self.tuning);
        if let Some(seconds) = settings.option::<f64>("tuning_budget")? {
            self.budget = Duration::try_from_secs_f64(seconds).map_err(|_| {
                Error::InvalidArgument(format!(
                    "the option tuning_budget can't be {seconds}: write a number of seconds"
                ))
            })?;
        }
        Ok(self)
    }
}

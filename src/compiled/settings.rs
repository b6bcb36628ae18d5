//! The part of a [`Config`] that a compiled file keeps.

use std::collections::BTreeMap;
use std::num::NonZeroUsize;

use abreast_hal::Split;
use serde::{Deserialize, Serialize};

use crate::{Config, Machine, NodePattern, Policy, Precision, Result, Selector};

/// Selectors and splits are text, as on the command line.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Settings {
    devices: Vec<String>,
    fallback: bool,
    policy: Option<Policy>,
    pins: Vec<(NodePattern, String)>,
    precision: Precision,
    memory_limits: Vec<(String, u64)>,
    splits: Vec<(String, String)>,
    options: BTreeMap<String, String>,
    threads: Option<NonZeroUsize>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    seed: Option<u64>,
}

impl Settings {
    pub fn of(config: &Config, machine: &Machine) -> Result<Self> {
        // A score can't be written down, but the device that it chose can.
        let text = |selector: &Selector| -> Result<String> {
            let chosen = machine.select(selector)?;
            let is_name = selector.to_string().parse::<Selector>().is_ok_and(|name| machine.select(&name).is_ok());
            Ok(if is_name { selector.to_string() } else { chosen[0].id().to_string() })
        };
        Ok(Self {
            devices: config.devices.iter().map(text).collect::<Result<_>>()?,
            fallback: config.fallback,
            policy: config.policy,
            pins: config
                .pins
                .iter()
                .map(|(nodes, device)| Ok((nodes.clone(), text(device)?)))
                .collect::<Result<_>>()?,
            precision: config.precision,
            memory_limits: config
                .memory_limits
                .iter()
                .map(|(device, bytes)| Ok((text(device)?, *bytes)))
                .collect::<Result<_>>()?,
            splits: config
                .splits
                .iter()
                .map(|(device, how)| Ok((text(device)?, how.to_string())))
                .collect::<Result<_>>()?,
            options: config.options.clone(),
            threads: config.threads,
            seed: config.seed,
        })
    }

    pub fn apply_to(&self, mut config: Config) -> Config {
        (config.policy, config.precision, config.threads) = (self.policy, self.precision, self.threads);
        config.seed = self.seed.or(config.seed);
        // A file from elsewhere may not say which libraries to load.
        let known = Machine::new(&config).options();
        for (key, value) in
            self.options.iter().filter(|(key, _)| known.get(*key).is_some_and(|option| !option.runs_code))
        {
            config.options.entry(key.clone()).or_insert_with(|| value.clone());
        }
        for split in
            self.splits.iter().filter_map(|(device, how)| Some((device.parse().ok()?, how.parse::<Split>().ok()?)))
        {
            config.splits.push(split);
            if Machine::new(&config).host().is_err() {
                config.splits.pop();
            }
        }
        let machine = Machine::new(&config);
        let present = |text: &String| text.parse::<Selector>().ok().filter(|selector| machine.select(selector).is_ok());
        config.devices = self.devices.iter().filter_map(present).collect();
        config.pins = self.pins.iter().filter_map(|(nodes, device)| Some((nodes.clone(), present(device)?))).collect();
        config.memory_limits =
            self.memory_limits.iter().filter_map(|(device, bytes)| Some((present(device)?, *bytes))).collect();
        // What an absent device would have taken must go somewhere.
        config.fallback =
            self.fallback || config.devices.len() < self.devices.len() || config.pins.len() < self.pins.len();
        config
    }
}

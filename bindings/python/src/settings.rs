//! A [`Config`] from keyword arguments, which `abreast/_settings.py` declares.

use std::num::NonZeroUsize;
use std::path::PathBuf;
use std::str::FromStr;
use std::time::Duration;

use abreast::{Config, hal};
use pyo3::exceptions::PyTypeError;
use pyo3::prelude::*;
use pyo3::types::{PyDict, PyMapping};
use serde_json::from_value;

use crate::error::{InvalidArgument, exception};

/// Lays settings over a config.
pub fn apply(settings: &Bound<'_, PyDict>, mut config: Config) -> PyResult<Config> {
    for (name, value) in settings {
        let name: String = name.extract()?;
        config = set(config, &name, &value).map_err(|error| {
            let message = format!("{name}: {}", error.value(value.py()));
            match error.is_instance_of::<PyTypeError>(value.py()) {
                true => PyTypeError::new_err(message),
                false => InvalidArgument::new_err(message),
            }
        })?;
    }
    Ok(config)
}

fn set(mut config: Config, name: &str, value: &Bound<'_, PyAny>) -> PyResult<Config> {
    let unknown = |cause: serde_json::Error| InvalidArgument::new_err(cause.to_string());
    match name {
        "devices" => match value.extract::<&str>() {
            Ok(selectors) => return config.on(selectors).map_err(exception),
            Err(_) => config.devices = value.try_iter()?.map(|item| parse(&item?)).collect::<PyResult<_>>()?,
        },
        "fallback" => config.fallback = value.extract()?,
        "policy" => config.policy = from_value(value.extract::<Option<&str>>()?.into()).map_err(unknown)?,
        "precision" => config.precision = from_value(value.extract::<&str>()?.into()).map_err(unknown)?,
        "pins" => config.pins.extend(entries(value, |nodes| Ok(nodes.extract::<&str>()?.into()), parse)?),
        "memory_limits" => config.memory_limits.extend(entries(value, parse, |bytes| bytes.extract())?),
        "splits" => config.splits = entries(value, parse, parse)?,
        "options" => config.options.extend(entries(value, text, text)?),
        "threads" => config.threads = value.extract::<Option<usize>>()?.and_then(NonZeroUsize::new),
        "timeout" => config.timeout = value.extract::<Option<f64>>()?.map(duration).transpose()?,
        "measuring_budget" => config.measuring_budget = duration(value.extract()?)?,
        "loop_limit" => config.loop_limit = value.extract()?,
        "seed" => config.seed = value.extract()?,
        "cache_dir" => config.cache_dir = value.extract()?,
        "plugins" => {
            return value.extract::<Vec<PathBuf>>()?.into_iter().try_fold(config, Config::plugin).map_err(exception);
        }
        _ => return Err(PyTypeError::new_err("there is no such setting")),
    }
    Ok(config)
}

/// A `Device` is its id as text.
fn text(value: &Bound<'_, PyAny>) -> PyResult<String> {
    value.str()?.extract()
}

pub fn parse<T: FromStr<Err = hal::Error>>(value: &Bound<'_, PyAny>) -> PyResult<T> {
    text(value)?.parse().map_err(exception)
}

fn duration(seconds: f64) -> PyResult<Duration> {
    Duration::try_from_secs_f64(seconds).map_err(|_| InvalidArgument::new_err(format!("{seconds} is not a time")))
}

fn entries<K, V>(
    mapping: &Bound<'_, PyAny>,
    read_key: fn(&Bound<'_, PyAny>) -> PyResult<K>,
    read_value: fn(&Bound<'_, PyAny>) -> PyResult<V>,
) -> PyResult<Vec<(K, V)>> {
    let read = |item: Bound<PyAny>| Ok((read_key(&item.get_item(0)?)?, read_value(&item.get_item(1)?)?));
    mapping.cast::<PyMapping>()?.items()?.iter().map(read).collect()
}

//! Settings.

use std::num::NonZeroUsize;
use std::time::Duration;

use abreast::{Config, Policy, Precision, Selector};

use crate::error::{AbreastError, Outcome, Result};
use crate::pointer::{Change, Give, Keep, Take, Text};
use crate::selector::AbreastSelector;

/// Where and how a session runs.
pub struct AbreastConfig(pub(crate) Config);

/// How nodes are shared among devices.
pub type AbreastPolicy = u32;

/// By priority if any device is named, and else by latency.
pub const ABREAST_POLICY_DEFAULT: AbreastPolicy = 0;
/// Each node goes to the first device that takes it.
pub const ABREAST_POLICY_PRIORITY: AbreastPolicy = 1;
/// The placement with which one run finishes soonest, by measurement.
pub const ABREAST_POLICY_LATENCY: AbreastPolicy = 2;
/// The most runs a second from several threads, by measurement.
pub const ABREAST_POLICY_THROUGHPUT: AbreastPolicy = 3;

/// The precision of a model's `float32` arithmetic.
pub type AbreastPrecision = u32;

/// The model's own.
pub const ABREAST_PRECISION_MODEL: AbreastPrecision = 0;
/// `float16` for the heavy operators, with sums in `float32`. Inputs and outputs keep their types.
pub const ABREAST_PRECISION_F16: AbreastPrecision = 1;
/// The same with `bfloat16`, which has the range of `float32`.
pub const ABREAST_PRECISION_BF16: AbreastPrecision = 2;

impl Change<'_, AbreastConfig> {
    /// Applies a change that can't fail, once its arguments have been read.
    fn set<T>(self, value: impl FnOnce() -> Result<T>, apply: impl FnOnce(&mut Config, T)) -> Outcome {
        self.with("config", |config| value().map(|value| apply(&mut config.0, value)))
    }
}

impl Keep<'_, AbreastSelector> {
    fn selector(&self) -> Result<Selector> {
        Ok(self.get("selector")?.0.clone())
    }
}

/// The defaults: whichever of the CPU and the real accelerators run the model soonest, in its own precision.
#[unsafe(no_mangle)]
pub extern "C" fn abreast_config_new(config: Give<AbreastConfig>) -> Outcome {
    config.fill("config", || Ok(AbreastConfig(Config::default())))
}

/// Names devices to use, after those named before. Making a session fails if there is none.
#[unsafe(no_mangle)]
pub extern "C" fn abreast_config_add_devices(
    config: Change<AbreastConfig>,
    selector: Keep<AbreastSelector>,
) -> Outcome {
    config.set(|| selector.selector(), |config, selector| config.devices.push(selector))
}

/// Forces nodes onto a device: those with this name, or for `op:TYPE`, those of this ONNX operator.
#[unsafe(no_mangle)]
pub extern "C" fn abreast_config_add_pin(
    config: Change<AbreastConfig>,
    nodes: Text,
    selector: Keep<AbreastSelector>,
) -> Outcome {
    config.set(|| Ok((nodes.get("nodes")?.into(), selector.selector()?)), |config, pin| config.pins.push(pin))
}

/// Limits the bytes that the model may take on some devices. It is split so that it fits.
#[unsafe(no_mangle)]
pub extern "C" fn abreast_config_add_memory_limit(
    config: Change<AbreastConfig>,
    selector: Keep<AbreastSelector>,
    bytes: u64,
) -> Outcome {
    config.set(|| selector.selector(), |config, selector| config.memory_limits.push((selector, bytes)))
}

/// Whether the CPU takes what the named devices don't, and a run goes on after one fails. True by default.
#[unsafe(no_mangle)]
pub extern "C" fn abreast_config_set_fallback(config: Change<AbreastConfig>, fallback: bool) -> Outcome {
    config.set(|| Ok(fallback), |config, fallback| config.fallback = fallback)
}

/// Sets how nodes are shared among the devices.
#[unsafe(no_mangle)]
pub extern "C" fn abreast_config_set_policy(config: Change<AbreastConfig>, policy: AbreastPolicy) -> Outcome {
    let known = || match policy {
        ABREAST_POLICY_DEFAULT => Ok(None),
        ABREAST_POLICY_PRIORITY => Ok(Some(Policy::Priority)),
        ABREAST_POLICY_LATENCY => Ok(Some(Policy::Latency)),
        ABREAST_POLICY_THROUGHPUT => Ok(Some(Policy::Throughput)),
        _ => Err(AbreastError::invalid(format!("there is no policy {policy}"))),
    };
    config.set(known, |config, policy| config.policy = policy)
}

/// Sets the precision of `float32` arithmetic.
#[unsafe(no_mangle)]
pub extern "C" fn abreast_config_set_precision(config: Change<AbreastConfig>, precision: AbreastPrecision) -> Outcome {
    let known = || match precision {
        ABREAST_PRECISION_MODEL => Ok(Precision::Model),
        ABREAST_PRECISION_F16 => Ok(Precision::F16),
        ABREAST_PRECISION_BF16 => Ok(Precision::Bf16),
        _ => Err(AbreastError::invalid(format!("there is no precision {precision}"))),
    };
    config.set(known, |config, precision| config.precision = precision)
}

/// Sets how many threads compute on the CPU. The default, 0, is one for each core.
#[unsafe(no_mangle)]
pub extern "C" fn abreast_config_set_threads(config: Change<AbreastConfig>, threads: usize) -> Outcome {
    config.set(|| Ok(NonZeroUsize::new(threads)), |config, threads| config.threads = threads)
}

/// Gives up on a device that takes this long over one partition, and on planning or a loop that does. The default,
/// 0, is never.
#[unsafe(no_mangle)]
pub extern "C" fn abreast_config_set_timeout(config: Change<AbreastConfig>, milliseconds: u64) -> Outcome {
    let timeout = (milliseconds > 0).then(|| Duration::from_millis(milliseconds));
    config.set(|| Ok(timeout), |config, timeout| config.timeout = timeout)
}

/// Sets how many passes one run may make through the model's loops. A million by default.
#[unsafe(no_mangle)]
pub extern "C" fn abreast_config_set_loop_limit(config: Change<AbreastConfig>, passes: u64) -> Outcome {
    config.set(|| Ok(passes), |config, passes| config.loop_limit = passes)
}

/// Fixes the random operators that have no seed of their own. By default, their numbers differ every time.
#[unsafe(no_mangle)]
pub extern "C" fn abreast_config_set_seed(config: Change<AbreastConfig>, seed: u64) -> Outcome {
    config.set(|| Ok(seed), |config, seed| config.seed = Some(seed))
}

/// Sets where kernels and measurements are kept: nowhere if it is empty. By default, in the user's cache folder.
#[unsafe(no_mangle)]
pub extern "C" fn abreast_config_set_cache_dir(config: Change<AbreastConfig>, path: Text) -> Outcome {
    config.set(|| path.path("path"), |config, path| config.cache_dir = (path != "").then(|| path.into()))
}

/// Sets one of a back end's own options, `BACKEND.NAME`, which `abreast devices -v` lists.
#[unsafe(no_mangle)]
pub extern "C" fn abreast_config_set_option(config: Change<AbreastConfig>, name: Text, value: Text) -> Outcome {
    let entry = || Ok((name.get("name")?.to_owned(), value.get("value")?.to_owned()));
    config.set(entry, |config, entry| config.options.extend([entry]))
}

/// Adds the back end in a shared library. That runs its code: take one only from where you would take a program.
#[unsafe(no_mangle)]
pub extern "C" fn abreast_config_add_plugin(config: Change<AbreastConfig>, path: Text) -> Outcome {
    config.with("config", |config| {
        config.0 = config.0.clone().plugin(path.path("path")?)?;
        Ok(())
    })
}

/// Deletes a config.
#[unsafe(no_mangle)]
pub extern "C" fn abreast_config_delete(config: Take<AbreastConfig>) {
    config.delete();
}

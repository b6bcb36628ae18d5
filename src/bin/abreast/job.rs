//! What to run: a compiled file's settings, a YAML run's, and the command line's, each laid over the last.

use std::mem;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use abreast::hal::Split;
use abreast::io::{extension, hub};
use abreast::{Compiled, Config, Machine, Model, Selector, Session};

use crate::args::{DeviceSetup, MachineOptions, Placing, Policy, Precision, Target, Timing};
use crate::console::{Console, note};
use crate::failure::{Result, refuse};
use crate::inputs::{Entries, Inputs};
use crate::run_file::{Display, InputEntry, RunFile};
use crate::spelling::{Named, Yaml};
use crate::{plugins, private_folder, probe, progress};

pub const COMPILED_EXTENSION: &str = "abreast";

pub struct Job {
    pub session: Session,
    pub model_path: PathBuf,
    pub run_file: Option<PathBuf>,
    pub plugins: Vec<PathBuf>,
    pub inputs: Inputs,
    pub displays: Vec<Named<Display>>,
    /// What the YAML run says of options that only some commands have.
    pub output: Option<PathBuf>,
    pub html: Option<PathBuf>,
    pub timing: Timing,
    /// Reading the model and finding its devices.
    pub load_time: Duration,
}

fn listed<T>(list: Option<Yaml<Vec<T>>>) -> Vec<T> {
    list.unwrap_or_default().0
}

/// Whether a target is a YAML run, by its name.
fn names_a_run(target: &Path) -> bool {
    matches!(extension(target).as_str(), "yaml" | "yml")
}

impl Job {
    pub fn new(mut target: Target, seed: Option<u64>, console: &mut Console) -> Result<Self> {
        let is_run_file = names_a_run(&target.path) && hub::as_address(&target.path).is_none();
        let (mut file, folder) = match is_run_file {
            true => (RunFile::read(&target.path)?, target.path.parent().unwrap_or(Path::new(""))),
            false => (RunFile { model: target.path.clone(), ..RunFile::default() }, Path::new("")),
        };
        console.json |= file.json.unwrap_or(false);
        let within = |path: Option<PathBuf>| path.map(|path| folder.join(path));

        // First, since a compiled file and a run file may both name a plugin's devices and options.
        let (given, mut base) = (mem::take(&mut target.machine.setup.plugins), Config::default());
        let plugins = plugins::chosen(given, listed(file.plugins.take()), target.allow_plugins, &target.path)?;
        plugins::load(&plugins, &mut base)?;

        let is_on_hub = hub::as_address(&file.model).is_some();
        let path = hub::as_address(&file.model).map_or_else(|| Ok(folder.join(&file.model)), fetch)?;
        let started = Instant::now();
        let compiled = (extension(&path) == COMPILED_EXTENSION).then(|| Compiled::load(&path)).transpose()?;
        // A file from elsewhere must not bring code with it.
        let compiled =
            compiled.map(|compiled| if is_run_file || is_on_hub { compiled.without_native_code() } else { compiled });
        let (model, mut config) = match &compiled {
            Some(compiled) => (compiled.model().clone(), compiled.config(base)),
            None => (Model::load(&path)?, base),
        };
        apply_run_file(&mut file, folder, &mut config)?;
        target.machine.apply_to(&mut config)?;
        target.placing.apply_to(&mut config)?;
        config.seed = seed.or(file.seed).or(config.seed);
        if config.devices.is_empty() || config.devices.iter().any(|selector| selector.backend().is_none()) {
            probe::set_broken_drivers_aside(&mut config, None);
        }
        config.progress = Some(progress::listener());
        let session = Session::with_config(&model, &config)?;
        let load_time = started.elapsed();
        if compiled.is_some() && !session.follows_compiled_plans() {
            note(&format!(
                "note: {} was compiled for other devices, drivers or settings; planning again",
                path.display()
            ));
        }

        let arguments = target.inputs.into_iter().map(InputEntry::Argument).collect();
        let inputs = Inputs::new(
            &model,
            Entries::new(&model, arguments, target.shapes, Path::new(""))?,
            Entries::new(&model, listed(file.inputs), listed(file.shapes), folder)?,
            compiled.map(|compiled| compiled.shapes().to_vec()).unwrap_or_default(),
        )?;
        let mut displays = listed(file.outputs);
        for display in &mut displays {
            model.output_position(&display.name)?;
            display.value.labels = within(display.value.labels.take());
        }
        Ok(Self {
            session,
            model_path: path,
            run_file: is_run_file.then(|| target.path.clone()),
            plugins,
            inputs,
            displays,
            output: within(file.output),
            html: within(file.html),
            timing: Timing {
                runs: file.runs,
                resident: file.resident.unwrap_or(false),
                profile: file.profile.unwrap_or(false),
                trace: within(file.trace),
            },
            load_time,
        })
    }
}

fn fetch(address: &str) -> Result<PathBuf> {
    if names_a_run(address.as_ref()) {
        refuse!("{address}: only a model can come from the hub: download the run, and read it first");
    }
    Ok(hub::fetch_with(address, progress::download_listener())?)
}

/// Takes the keys that are also options, and applies them as the options would be.
fn apply_run_file(file: &mut RunFile, folder: &Path, config: &mut Config) -> Result<()> {
    let setup =
        DeviceSetup { splits: listed(file.splits.take()), options: listed(file.options.take()), plugins: Vec::new() };
    let known = Machine::new(config).options();
    if let Some(Named { name, .. }) =
        setup.options.iter().find(|option| known.get(&option.name).is_some_and(|known| known.runs_code))
    {
        refuse!("{name} names code to run, so a run file may not set it: use --option {name}=…");
    }
    if let Some(path) = file.cache_dir.take() {
        config.cache_dir = private_folder::inside(&folder.join(path));
    }
    MachineOptions { devices: listed(file.devices.take()), threads: file.threads, cache_dir: None, setup }
        .apply_to(config)?;
    let placing = Placing {
        no_fallback: false,
        policy: file.policy,
        pins: listed(file.pins.take()),
        precision: file.precision,
        memory_limits: listed(file.memory_limits.take()),
        timeout: file.timeout.take().map(|time| time.0),
        loop_limit: file.loop_limit,
        measuring_budget: file.measuring_budget.take().map(|time| time.0),
        queue_depth: file.queue_depth,
    };
    config.fallback = file.no_fallback.map_or(config.fallback, |forbidden| !forbidden);
    placing.apply_to(config)
}

fn by_selector<T, U>(entries: Vec<Named<T>>, convert: impl Fn(T) -> U) -> Result<Vec<(Selector, U)>> {
    entries.into_iter().map(|entry| Ok((entry.name.parse()?, convert(entry.value)))).collect()
}

/// The config's splits, less those of the devices that `given` divides anew.
fn splits_of_other_devices(config: &mut Config, given: &[(Selector, Split)]) -> Vec<(Selector, Split)> {
    let earlier = mem::take(&mut config.splits);
    // Two selectors may spell one device differently, so they are compared by what they select.
    let machine = Machine::new(config);
    let ids = |selector: &Selector| -> Vec<String> {
        let devices = machine.select(selector).unwrap_or_default();
        devices.iter().map(|device| device.id().to_string()).collect()
    };
    let mut kept = Vec::new();
    for (selector, how) in earlier {
        if given.iter().any(|(new, _)| new.to_string() == selector.to_string()) {
            continue;
        }
        let is_replaced = |id: &String| given.iter().any(|(new, _)| ids(new).contains(id));
        let (replaced, others): (Vec<_>, Vec<_>) = ids(&selector).into_iter().partition(is_replaced);
        match replaced.is_empty() {
            true => kept.push((selector, how)),
            false => kept.extend(others.iter().filter_map(|id| Some((id.parse().ok()?, how.clone())))),
        }
    }
    kept
}

impl DeviceSetup {
    /// Sets whatever was given.
    pub fn apply_to(self, config: &mut Config) -> Result<()> {
        plugins::load(&self.plugins, config)?;
        config.options.extend(self.options.into_iter().map(|option| (option.name, option.value)));
        let given = by_selector(self.splits, |how| how)?;
        if !given.is_empty() {
            config.splits = [splits_of_other_devices(config, &given), given].concat();
        }
        Ok(())
    }
}

impl MachineOptions {
    /// Sets whatever was given.
    pub fn apply_to(self, config: &mut Config) -> Result<()> {
        if !self.devices.is_empty() {
            config.devices = self.devices;
        }
        config.threads = self.threads.or(config.threads);
        config.cache_dir = self.cache_dir.or(config.cache_dir.take());
        self.setup.apply_to(config)
    }
}

impl Placing {
    /// Sets whatever was given.
    fn apply_to(self, config: &mut Config) -> Result<()> {
        config.fallback &= !self.no_fallback;
        config.pins.extend(self.pins.into_iter().map(|pin| (pin.name.as_str().into(), pin.value)));
        config.memory_limits.extend(by_selector(self.memory_limits, |size| size.0)?);
        config.policy = match self.policy {
            Some(Policy::Priority) => Some(abreast::Policy::Priority),
            Some(Policy::Latency) => Some(abreast::Policy::Latency),
            Some(Policy::Throughput) => Some(abreast::Policy::Throughput),
            None => config.policy,
        };
        config.precision = match self.precision {
            Some(Precision::F16) => abreast::Precision::F16,
            Some(Precision::Bf16) => abreast::Precision::Bf16,
            Some(Precision::Model) => abreast::Precision::Model,
            None => config.precision,
        };
        config.timeout = self.timeout.map(|time| time.0).or(config.timeout);
        config.loop_limit = self.loop_limit.unwrap_or(config.loop_limit);
        config.measuring_budget = self.measuring_budget.map_or(config.measuring_budget, |time| time.0);
        config.queue_depth = self.queue_depth.unwrap_or(config.queue_depth);
        Ok(())
    }
}

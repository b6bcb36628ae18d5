//! What to run: a YAML run, if there is one, with the command line laid over it.

use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use abreast::{Config, Model, Session};

use crate::args::{MachineOptions, Policy, Precision, Target, Timing};
use crate::console::Console;
use crate::failure::Result;
use crate::files::extension;
use crate::inputs::Inputs;
use crate::run_file::{Display, InputEntry, RunFile};
use crate::spelling::{Named, Yaml};

pub struct Job {
    pub session: Session,
    pub inputs: Inputs,
    pub displays: Vec<Named<Display>>,
    /// What the YAML run says of options that only some commands have.
    pub output: Option<PathBuf>,
    pub timing: Timing,
    /// Reading the model and finding its devices.
    pub load_time: Duration,
}

fn listed<T>(list: Option<Yaml<Vec<T>>>) -> Vec<T> {
    list.unwrap_or_default().0
}

impl Job {
    pub fn new(target: Target, console: &mut Console) -> Result<Self> {
        let (file, folder) = match extension(&target.path).as_str() {
            "yaml" | "yml" => (RunFile::read(&target.path)?, target.path.parent().unwrap_or(Path::new(""))),
            _ => (RunFile { model: target.path.clone(), ..RunFile::default() }, Path::new("")),
        };
        console.json |= file.json.unwrap_or(false);

        let mut config = Config::default();
        config.devices = listed(file.devices);
        config.threads = file.threads;
        config.cache_dir = file.cache_dir.map(|path| folder.join(path)).or(config.cache_dir);
        target.machine.apply_to(&mut config);
        config.fallback = !(target.no_fallback || file.no_fallback.unwrap_or(false));
        let pins = listed(file.pins).into_iter().chain(target.pins);
        config.pins = pins.map(|pin| (pin.name.as_str().into(), pin.value)).collect();
        let Policy::Priority = target.policy.or(file.policy).unwrap_or(Policy::Priority);
        config.precision = match target.precision.or(file.precision) {
            Some(Precision::F16) => abreast::Precision::F16,
            Some(Precision::Model) | None => abreast::Precision::Model,
        };

        let started = Instant::now();
        let model = Model::load(folder.join(&file.model))?;
        let session = Session::with_config(&model, &config)?;
        let load_time = started.elapsed();

        let mut inputs = Inputs::new(&model);
        inputs.add(target.inputs.into_iter().map(InputEntry::Argument), target.shapes, Path::new(""))?;
        inputs.add(listed(file.inputs), listed(file.shapes), folder)?;
        let mut displays = listed(file.outputs);
        for display in &mut displays {
            model.output_position(&display.name)?;
            display.value.labels = display.value.labels.take().map(|path| folder.join(path));
        }
        Ok(Self {
            session,
            inputs,
            displays,
            output: file.output.map(|path| folder.join(path)),
            timing: Timing {
                runs: file.runs,
                resident: file.resident.unwrap_or(false),
                profile: file.profile.unwrap_or(false),
            },
            load_time,
        })
    }
}

impl MachineOptions {
    /// Sets whatever was given.
    pub fn apply_to(self, config: &mut Config) {
        if !self.devices.is_empty() {
            config.devices = self.devices;
        }
        config.threads = self.threads.or(config.threads);
        config.cache_dir = self.cache_dir.or(config.cache_dir.take());
    }
}

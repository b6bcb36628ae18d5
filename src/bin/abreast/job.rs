//! What to run: a compiled file's settings, a YAML run's, and the command line's, each laid over the last.

use std::mem;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use abreast::io::{extension, hub};
use abreast::{Compiled, Model, Session};

use crate::args::Timing;
use crate::console::note;
use crate::failure::{Result, refuse};
use crate::inputs::{Entries, Inputs};
use crate::progress;
use crate::run_file::{Display, InputEntry};
use crate::setup::{Setup, listed};
use crate::spelling::Named;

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

impl Job {
    pub fn new(mut setup: Setup) -> Result<Self> {
        let (folder, model) = (&setup.folder(), setup.model());
        if setup.is_for_generation() && hub::as_address(&setup.target.path).is_none() {
            let advice = "name an .onnx file, or for a language model use `abreast generate`";
            refuse!("{} is a model's folder, or a run with a prompt: {advice}", setup.target.path.display());
        }
        let within = |path: Option<PathBuf>| path.map(|path| folder.join(path));
        let (is_run_file, is_on_hub) = (setup.run_file.is_some(), hub::as_address(&model).is_some());
        let fetch = |address| hub::fetch_with(address, progress::download_listener());
        let path = hub::as_address(&model).map_or_else(|| Ok(model.clone()), fetch)?;
        let started = Instant::now();
        let compiled = (extension(&path) == COMPILED_EXTENSION).then(|| Compiled::load(&path)).transpose()?;
        // A file from elsewhere must not bring code with it.
        let compiled =
            compiled.map(|compiled| if is_run_file || is_on_hub { compiled.without_native_code() } else { compiled });
        let base = mem::take(&mut setup.base);
        let (model, config) = match &compiled {
            Some(compiled) => (compiled.model().clone(), compiled.config(base)),
            None => (Model::load(&path)?, base),
        };
        let session = Session::with_config(&model, &setup.configure(config)?)?;
        let load_time = started.elapsed();
        if compiled.is_some() && !session.follows_compiled_plans() {
            note(&format!(
                "note: {} was compiled for other devices, drivers or settings; planning again",
                path.display()
            ));
        }

        let Setup { target, file, run_file, plugins, .. } = setup;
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
            run_file,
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

//! What the command line, or a YAML run, says about the inputs.

use std::path::{Path, PathBuf};

use abreast::io::{ImageOptions, extension};
use abreast::{Model, Port};

use crate::failure::{Result, refuse};
use crate::run_file::InputEntry;
use crate::spelling::{Named, Shape};

/// One source's entries, with their paths resolved. Inputs are known by their positions in the model.
#[derive(Default)]
pub struct Entries {
    pub files: Vec<InputFile>,
    /// Each is an `.npz` file of inputs by name, or a folder of such files.
    pub archives: Vec<PathBuf>,
    pub shapes: Vec<(usize, Shape)>,
}

/// The file, or folder of files, that gives one input.
#[derive(Clone)]
pub struct InputFile {
    pub position: usize,
    pub path: PathBuf,
    pub image: ImageOptions,
    /// Whether `image` was written for another file, which this one replaces.
    pub inherits_image: bool,
    /// Whether it came with no `NAME=`, for a model's only required input.
    pub is_unnamed: bool,
}

/// The inputs that a run must be given, and then those that have an initializer. That is the order of positions.
pub fn ports(model: &Model) -> impl Iterator<Item = &Port> {
    model.inputs().iter().chain(model.optional_inputs())
}

/// The input at a position that [`Model::input_position`] gave.
pub fn port(model: &Model, position: usize) -> &Port {
    let required = model.inputs();
    required.get(position).unwrap_or_else(|| &model.optional_inputs()[position - required.len()])
}

impl Entries {
    /// Relative paths start at `folder`.
    pub fn new(model: &Model, entries: Vec<InputEntry>, shapes: Vec<Named<Shape>>, folder: &Path) -> Result<Self> {
        let mut all = Self::default();
        for entry in entries {
            let (name, file, image, is_unnamed) = match &entry {
                InputEntry::Named(Named { name, value }) => (&name[..], &*value.file, value.image_options(), false),
                InputEntry::Argument(text) => match split_argument(model, text, folder)? {
                    Some((name, file)) => (name, Path::new(file), ImageOptions::default(), file == text),
                    None => {
                        all.archives.push(folder.join(text));
                        continue;
                    }
                },
            };
            let position = model.input_position(name)?;
            if all.files.iter().any(|earlier| earlier.position == position) {
                refuse!("input {name:?} is given twice");
            }
            if file.as_os_str().is_empty() {
                refuse!("input {name:?} names no file");
            }
            all.files.push(InputFile { position, path: folder.join(file), image, inherits_image: false, is_unnamed });
        }
        for Named { name, value: shape } in shapes {
            let position = model.input_position(&name)?;
            if position >= model.inputs().len() {
                refuse!("input {name:?} has a value in the model, so it is never made up: give another with --input");
            }
            all.shapes.push((position, shape));
        }
        Ok(all)
    }

    /// `--input` names only a file, so an image is still prepared as the run says.
    pub fn inherit_image_options(&mut self, run: &Self) {
        for file in &mut self.files {
            if let Some(replaced) = run.files.iter().find(|replaced| replaced.position == file.position) {
                (file.image, file.inherits_image) = (replaced.image.clone(), true);
            }
        }
    }

    /// Every file and folder that is named.
    pub fn paths(&self) -> impl Iterator<Item = &PathBuf> {
        self.files.iter().map(|file| &file.path).chain(&self.archives)
    }
}

/// The input and the file that `NAME=FILE` or `FILE` gives, or `None` for an archive of inputs by name.
///
/// Both names and paths may hold `=`, so the model's names and the files that exist decide where the text divides.
fn split_argument<'a>(model: &'a Model, text: &'a str, folder: &Path) -> Result<Option<(&'a str, &'a str)>> {
    let exists = |file: &str| !file.is_empty() && folder.join(file).exists();
    let after_name = |name: &'a str| Some((name, text.strip_prefix(name)?.strip_prefix('=')?));
    let readings = ports(model).filter_map(|port| after_name(&port.name));
    let named = readings.max_by_key(|(name, file)| (exists(file), name.len()));
    if named.is_some_and(|(_, file)| exists(file)) {
        return Ok(named);
    }
    // With no such file, the error is about the name or the file that the user most likely meant.
    if let Some(named) = named.or(text.split_once('=')).filter(|_| !exists(text)) {
        return Ok(Some(named));
    }
    match model.inputs() {
        _ if extension(text.as_ref()) == "npz" => Ok(None),
        [only] => Ok(Some((&only.name, text))),
        _ if folder.join(text).is_dir() => Ok(None),
        _ => refuse!("say which input {text:?} is, as in NAME={text}"),
    }
}

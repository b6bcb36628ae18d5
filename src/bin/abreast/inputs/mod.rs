//! A run's inputs: read from files, or made up. For each input, the command line wins over a YAML run.

mod entries;
mod made_up;
mod read;

use std::path::{Path, PathBuf};

use abreast::io::{self, INPUT_EXTENSIONS, Listing, Request};
use abreast::{Model, Value};

pub use self::entries::Entries;
use self::entries::InputFile;
use crate::console::note;
use crate::failure::{Result, refuse};

/// The inputs of a single run, or of each request of a stream.
pub struct Inputs {
    model: Model,
    /// One for each of the model's inputs.
    slots: Vec<Slot>,
    /// Where a stream's requests come from, in order of precedence.
    folders: Vec<Folder>,
    listing: Listing,
    /// Every path that was named as an input, even if an option replaced it.
    named_paths: Vec<PathBuf>,
    /// What a compiled file was made for.
    compiled_shapes: Vec<(String, Vec<usize>)>,
}

/// Where one input comes from.
#[derive(Clone)]
enum Slot {
    Unset,
    /// The same value in every run.
    Given(Value),
    /// It is to be made up, with this shape.
    Shape(Vec<usize>),
    /// Each request brings its own.
    Streamed,
}

/// A folder with one file for each request.
enum Folder {
    OfOneInput(InputFile),
    /// Each file is an `.npz` of inputs by name. It may set those that are `open`, which nothing before it had set.
    OfArchives {
        path: PathBuf,
        open: Vec<bool>,
    },
}

impl Folder {
    /// Its path, and the extensions of its inputs.
    fn contents(&self) -> (&Path, &[&str]) {
        match self {
            Self::OfOneInput(entry) => (&entry.path, &INPUT_EXTENSIONS),
            Self::OfArchives { path, .. } => (path, &["npz"]),
        }
    }
}

impl Inputs {
    /// Reads the files that every run shares, and lists the folders.
    pub fn new(
        model: &Model,
        mut options: Entries,
        run: Entries,
        compiled_shapes: Vec<(String, Vec<usize>)>,
    ) -> Result<Self> {
        let mut inputs = Self {
            model: model.clone(),
            slots: vec![Slot::Unset; model.inputs().len()],
            folders: Vec::new(),
            listing: Listing::default(),
            named_paths: options.paths().chain(run.paths()).cloned().collect(),
            compiled_shapes,
        };
        options.inherit_image_options(&run);
        inputs.fill_unset(options)?;
        inputs.fill_unset(run)?;
        inputs.listing = io::list_requests(&Vec::from_iter(inputs.folders.iter().map(Folder::contents)))?;
        if let [first, others @ ..] = inputs.skipped() {
            let more = if others.is_empty() { String::new() } else { format!(" and {} more", others.len()) };
            note(&format!("note: skipping {}{more}: {}", first.path.display(), first.reason));
        }
        Ok(inputs)
    }

    fn unset(&self) -> Vec<bool> {
        self.slots.iter().map(|slot| matches!(slot, Slot::Unset)).collect()
    }

    /// Takes from one source the inputs that no earlier source gave. Within it, an input's own file wins over an
    /// archive, and a later archive over an earlier one.
    fn fill_unset(&mut self, entries: Entries) -> Result<()> {
        let open = self.unset();
        for entry in entries.files.into_iter().filter(|entry| open[entry.position]) {
            if entry.path.is_dir() {
                self.slots[entry.position] = Slot::Streamed;
                self.folders.push(Folder::OfOneInput(entry));
            } else {
                self.slots[entry.position] = Slot::Given(read::file(&self.model, &entry, &entry.path)?);
            }
        }
        let (folders, archives): (Vec<_>, Vec<_>) = entries.archives.into_iter().rev().partition(|path| path.is_dir());
        for path in archives {
            let unset = self.unset();
            for (position, value) in read::archive(&self.model, &path, |position| unset[position])? {
                self.slots[position] = Slot::Given(value);
            }
        }
        if open.contains(&true) {
            self.add_folders_of_archives(folders)?;
        }
        for (position, shape) in entries.shapes.into_iter().filter(|(position, _)| open[*position]) {
            match &self.slots[position] {
                Slot::Unset | Slot::Shape(_) => self.slots[position] = Slot::Shape(shape),
                Slot::Given(Value::Tensor(tensor)) if tensor.shape() != shape => {
                    let name = &self.model.inputs()[position].name;
                    refuse!("input {name:?} has a file of {} and another shape: give one or the other", tensor.ty());
                }
                Slot::Given(_) | Slot::Streamed => {}
            }
        }
        Ok(())
    }

    /// A folder gives the inputs that its first readable archive holds. The rest may still come from a YAML run.
    fn add_folders_of_archives(&mut self, paths: Vec<PathBuf>) -> Result<()> {
        for path in paths {
            let open = self.unset();
            let requests = io::list_requests(&[(&path, &["npz"])])?.requests;
            let first = requests.iter().find_map(|request| io::read_tensors(&request.files[0]).ok());
            for (name, _) in first.unwrap_or_default() {
                if let Some(position) = self.model.input_position(&name).ok().filter(|&position| open[position]) {
                    self.slots[position] = Slot::Streamed;
                }
            }
            self.folders.push(Folder::OfArchives { path, open });
        }
        Ok(())
    }

    /// A stream's requests; none for a single run.
    pub fn requests(&self) -> &[Request] {
        &self.listing.requests
    }

    /// What a stream's folders hold beside its requests.
    pub fn skipped(&self) -> &[io::Skipped] {
        &self.listing.skipped
    }

    /// Every file and folder that was named as an input, or that a request reads.
    pub fn paths(&self) -> impl Iterator<Item = &PathBuf> {
        self.named_paths.iter().chain(self.requests().iter().flat_map(|request| &request.files))
    }

    /// Refuses a stream in which every request would lack an input.
    pub fn check_complete(&self) -> abreast::Result<()> {
        let may_give_any = self.folders.iter().any(|folder| matches!(folder, Folder::OfArchives { .. }));
        let mut inputs = self.model.inputs().iter().zip(&self.slots);
        match inputs.find(|(port, slot)| !port.optional && matches!(slot, Slot::Unset | Slot::Shape(_))) {
            Some((port, _)) if !may_give_any => Err(abreast::Error::Name(format!("input {port} is missing"))),
            _ => Ok(()),
        }
    }

    /// The inputs that every run shares, with their names.
    pub fn given(&self) -> Vec<(String, Value)> {
        self.named_values(&self.slots)
    }

    /// Reads the inputs of one request of a stream, and adds the shared ones.
    pub fn of_request(&self, request: &Request) -> Result<Vec<(String, Value)>> {
        Ok(self.named_values(&self.slots_of(request)?))
    }

    fn slots_of(&self, request: &Request) -> Result<Vec<Slot>> {
        let mut slots = self.slots.clone();
        for (folder, path) in self.folders.iter().zip(&request.files).rev() {
            let values = match folder {
                Folder::OfOneInput(entry) => vec![(entry.position, read::file(&self.model, entry, path)?)],
                Folder::OfArchives { open, .. } => read::archive(&self.model, path, |position| open[position])?,
            };
            for (position, value) in values {
                slots[position] = Slot::Given(value);
            }
        }
        Ok(slots)
    }

    fn named_values(&self, slots: &[Slot]) -> Vec<(String, Value)> {
        let named = self.model.inputs().iter().zip(slots).filter_map(|(port, slot)| match slot {
            Slot::Given(value) => Some((port.name.clone(), value.clone())),
            _ => None,
        });
        named.collect()
    }

    /// Every input, with seeded values for those that were not given. Of a stream, the first request's.
    pub fn completed(&self) -> Result<Vec<(String, Value)>> {
        let slots = match self.requests().first() {
            Some(first) => self.slots_of(first)?,
            None => self.slots.clone(),
        };
        let inputs = || self.model.inputs().iter().zip(&slots);
        let known = inputs().filter_map(|(port, slot)| match slot {
            Slot::Given(Value::Tensor(tensor)) => Some((port, tensor.shape())),
            Slot::Shape(shape) => Some((port, &shape[..])),
            _ => None,
        });
        let shapes = made_up::Shapes::new(known, &self.compiled_shapes);
        let mut all = self.named_values(&slots);
        for (position, (port, slot)) in inputs().enumerate().filter(|(_, (port, _))| !port.optional) {
            let shape = match slot {
                Slot::Given(_) => continue,
                Slot::Shape(shape) => shape.clone(),
                Slot::Unset | Slot::Streamed => shapes.of(port)?,
            };
            all.push((port.name.clone(), made_up::tensor(port, shape, position as u64)?.into()));
        }
        Ok(all)
    }
}

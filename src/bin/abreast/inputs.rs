//! A run's inputs: read from files, or made up.

use std::collections::HashMap;
use std::path::Path;

use abreast::{Dim, Model, Port, Tensor, TensorType, Value};

use crate::console::note;
use crate::conversion;
use crate::failure::{Result, in_file, refuse};
use crate::files::{self, extension};
use crate::requests::{Folder, Request, requests};
use crate::run_file::{Input, InputEntry};
use crate::spelling::{Named, Shape};

/// The inputs given so far.
pub struct Inputs {
    model: Model,
    /// In the model's order.
    given: Vec<Option<Value>>,
    /// Of the tensors given, and of those to be made up.
    shapes: Vec<Option<Vec<usize>>>,
    /// Those that differ from request to request.
    folders: Vec<Folder>,
}

impl Inputs {
    pub fn new(model: &Model) -> Self {
        let count = model.inputs().len();
        Self { model: model.clone(), given: vec![None; count], shapes: vec![None; count], folders: Vec::new() }
    }

    /// Takes one source's files, whose paths are relative to `folder`, and its shapes. An input for
    /// which an earlier source had either stays as it is.
    pub fn add(
        &mut self,
        entries: impl IntoIterator<Item = InputEntry>,
        shapes: Vec<Named<Shape>>,
        folder: &Path,
    ) -> Result<()> {
        let is_streamed =
            |port: &Port| self.folders.iter().any(|folder| folder.name.as_ref().is_none_or(|name| *name == port.name));
        let is_settled = |position: usize| {
            self.given[position].is_some()
                || self.shapes[position].is_some()
                || is_streamed(&self.model.inputs()[position])
        };
        let settled: Vec<bool> = (0..self.given.len()).map(is_settled).collect();
        self.read(entries, folder, &settled)?;
        for Named { name, value: Shape(shape) } in shapes {
            let position = self.model.input_position(&name)?;
            if !settled[position] {
                self.shapes[position] = Some(shape);
            }
        }
        for ((port, given), shape) in self.model.inputs().iter().zip(&self.given).zip(&mut self.shapes) {
            let Some(Value::Tensor(tensor)) = given else { continue };
            if shape.get_or_insert_with(|| tensor.shape().into()) != tensor.shape() {
                refuse!("input {:?} has a file of {} and another shape: give one or the other", port.name, tensor.ty());
            }
        }
        Ok(())
    }

    fn read(&mut self, entries: impl IntoIterator<Item = InputEntry>, folder: &Path, settled: &[bool]) -> Result<()> {
        let (mut archives, mut singles) = (Vec::new(), Vec::new());
        for entry in entries {
            match entry {
                InputEntry::Named(named) => singles.push(named),
                InputEntry::Archive(path) => archives.push(path),
                InputEntry::Argument(text) => match self.split(&text, folder)? {
                    Some(named) => singles.push(named),
                    None => archives.push(folder.join(text)),
                },
            }
        }
        for path in archives {
            if path.is_dir() {
                self.folders
                    .extend(settled.contains(&false).then(|| Folder { name: None, input: Input::of_file(path) }));
                continue;
            }
            for (name, tensor) in files::numpy::read_archive(&path)? {
                let position = self.model.input_position(&name).map_err(in_file(&path))?;
                if !settled[position] {
                    let port = &self.model.inputs()[position];
                    self.given[position] = Some(conversion::for_input(tensor.into(), port)?);
                }
            }
        }
        for (number, Named { name, value: input }) in singles.iter().enumerate() {
            let position = self.model.input_position(name)?;
            if singles[..number].iter().any(|earlier| earlier.name == *name) {
                refuse!("input {name:?} is given twice");
            }
            if input.file.as_os_str().is_empty() {
                refuse!("input {name:?} names no file");
            }
            let input = Input { file: folder.join(&input.file), ..input.clone() };
            if settled[position] {
                continue;
            }
            match input.file.is_dir() {
                true => self.folders.push(Folder { name: Some(name.clone()), input }),
                false => {
                    let port = &self.model.inputs()[position];
                    self.given[position] =
                        Some(conversion::for_input(files::read_input(&input.file, &input, port)?, port)?);
                }
            }
        }
        Ok(())
    }

    /// The input and the file that an argument names, or `None` for an archive of several.
    /// Both names and paths may hold `=`, so the model's own names decide where it divides.
    fn split(&self, text: &str, folder: &Path) -> Result<Option<Named<Input>>> {
        let named = |name: &str, file: &str| Named { name: name.into(), value: Input::of_file(file) };
        let ports = self.model.inputs();
        let known =
            ports.iter().filter_map(|port| Some(named(&port.name, text.strip_prefix(&port.name)?.strip_prefix('=')?)));
        Ok(match (known.max_by_key(|named| named.name.len()), text.split_once('='), ports) {
            (Some(named), ..) => Some(named),
            _ if extension(Path::new(text)) == "npz" => None,
            (None, _, [] | [_, _, ..]) if folder.join(text).is_dir() => None,
            (None, Some((name, file)), _) => Some(named(name, file)),
            (None, None, [only]) => Some(named(&only.name, text)),
            (None, None, _) => refuse!("say which input {text:?} is, as in NAME={text}"),
        })
    }

    /// The folders from which a stream's requests come; none for a single run.
    pub fn folders(&self) -> &[Folder] {
        &self.folders
    }

    /// The inputs of one request of a stream.
    pub fn of_request(&self, request: &Request) -> Result<Self> {
        let mut inputs = Self::new(&self.model);
        let entry = |(folder, file): (&Folder, &std::path::PathBuf)| match &folder.name {
            Some(name) => InputEntry::Named(Named {
                name: name.clone(),
                value: Input { file: file.clone(), ..folder.input.clone() },
            }),
            None => InputEntry::Archive(file.clone()),
        };
        inputs.add(self.folders.iter().zip(&request.files).map(entry), Vec::new(), Path::new(""))?;
        for (position, shared) in self.given.iter().enumerate().filter(|(_, shared)| shared.is_some()) {
            inputs.given[position] = shared.clone();
        }
        inputs.shapes.iter_mut().zip(&self.shapes).for_each(|(own, shared)| *own = shared.clone().or(own.take()));
        Ok(inputs)
    }

    /// The inputs that were given, with their names.
    pub fn given(&self) -> Vec<(String, Value)> {
        let named = self.model.inputs().iter().zip(&self.given);
        named.filter_map(|(port, value)| Some((port.name.clone(), value.clone()?))).collect()
    }

    /// Every input, with seeded values for those that were not given. Of a stream, the first request's.
    pub fn completed(&self) -> Result<Vec<(String, Value)>> {
        if let Some(first) = requests(&self.folders)?.first() {
            return self.of_request(first)?.completed();
        }
        let ports = self.model.inputs();
        let mut symbols = HashMap::new();
        for (port, shape) in ports.iter().zip(&self.shapes) {
            for (dim, &extent) in port.shape.iter().flatten().zip(shape.iter().flatten()) {
                if let Dim::Symbol(symbol) = dim {
                    symbols.insert(symbol.as_str(), extent);
                }
            }
        }
        let mut all = self.given();
        for (position, port) in
            ports.iter().enumerate().filter(|(position, port)| self.given[*position].is_none() && !port.optional)
        {
            let shape = self.shapes[position].clone().map_or_else(|| implied_shape(port, &symbols), Ok)?;
            all.push((port.name.clone(), made_up(port, shape, position as u64)?.into()));
        }
        Ok(all)
    }
}

/// The declared shape, with 1 for whatever nothing decides.
fn implied_shape(port: &Port, symbols: &HashMap<&str, usize>) -> Result<Vec<usize>> {
    let Some(dims) = &port.shape else {
        refuse!("the model doesn't declare the shape of input {port}: give it with --shape {}=1x2x3", port.name)
    };
    let extent = |dim: &Dim| match dim {
        Dim::Fixed(extent) => Some(*extent),
        Dim::Symbol(symbol) => symbols.get(symbol.as_str()).copied(),
        Dim::Any => None,
    };
    let shape: Vec<usize> = dims.iter().map(|dim| extent(dim).unwrap_or(1)).collect();
    if dims.iter().any(|dim| extent(dim).is_none()) {
        note(&format!("note: taking shape {shape:?} for input {port}; --shape sets another"));
    }
    Ok(shape)
}

/// Floats between −1 and 1. Integers are 0 or 1, which suits both masks and indices.
fn made_up(port: &Port, shape: Vec<usize>, seed: u64) -> Result<Tensor> {
    let Some(dtype) = port.dtype.filter(|_| !port.sequence) else {
        refuse!("input {port} can't be made up: give it with --input")
    };
    let mut random = fastrand::Rng::with_seed(seed);
    let mut tile = |count: usize| {
        let draw = |_| if dtype.is_float() { 2.0 * random.f64() - 1.0 } else { f64::from(random.bool()) };
        Tensor::from_wide(TensorType::new(dtype, [count]), &(0..count).map(draw).collect::<Vec<_>>())
    };
    Tensor::build(TensorType::new(dtype, shape), |bytes| {
        for chunk in bytes.chunks_mut(1 << 16) {
            chunk.copy_from_slice(tile(chunk.len() / dtype.size())?.bytes());
        }
        Ok(())
    })
}

//! Cases in ONNX's test layout.

use std::fs;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use abreast_graph::{Error, Port, Program, Result, Value, onnx};

use crate::check::{Check, Outcome, Part};
use crate::{Tolerance, runner};

/// A model with so many nodes is a network with weights of its own, and not an operator's test.
const NETWORK_NODES: usize = 120;

/// A folder with `model.onnx`, `test_data_set_N/{input,output}_K.pb`, and perhaps `data.json` for the [`Tolerance`].
#[derive(Debug)]
pub struct OnnxCase {
    /// The model.
    pub program: Arc<Program>,
    /// At least one.
    pub sets: Vec<DataSet>,
    /// How close is right.
    pub tolerance: Tolerance,
}

/// One run's inputs and expected outputs.
#[derive(Debug)]
pub struct DataSet {
    /// In the model's order.
    pub inputs: Vec<Value>,
    /// In the model's order.
    pub outputs: Vec<Value>,
}

impl OnnxCase {
    /// The cases at or anywhere below `root`, sorted.
    pub fn find(root: &Path) -> Result<Vec<PathBuf>> {
        if root.join("model.onnx").is_file() {
            return Ok(vec![root.to_owned()]);
        }
        Ok(folders_in(root)?.iter().map(|folder| Self::find(folder)).collect::<Result<Vec<_>>>()?.concat())
    }

    /// Reads one.
    pub fn load(folder: &Path) -> Result<Self> {
        let program = Program::load(folder.join("model.onnx"))?;
        let is_set = |path: &&PathBuf| {
            path.file_name().is_some_and(|name| name.as_encoded_bytes().starts_with(b"test_data_set_"))
        };
        let set = |path: &PathBuf| {
            Ok(DataSet {
                inputs: values(path, "input", program.inputs())?,
                outputs: values(path, "output", program.outputs())?,
            })
        };
        let sets = folders_in(folder)?.iter().filter(is_set).map(set).collect::<Result<Vec<_>>>()?;
        if sets.is_empty() {
            return Err(Error::Invalid(format!("{} has no test_data_set_0", folder.display())));
        }
        let settings = folder.join("data.json");
        let tolerance = match settings.exists() {
            true => serde_json::from_slice(&read(&settings)?)
                .map_err(|cause| Error::Invalid(format!("{}: {cause}", settings.display())))?,
            false => Tolerance::default(),
        };
        Ok(Self { program: Arc::new(program), sets, tolerance })
    }

    /// A check for each case at or below `root`. Each reads its case when it runs.
    pub fn checks(root: &Path) -> Result<Vec<Check>> {
        let check = |folder: PathBuf| {
            let below = folder.strip_prefix(root).ok().filter(|below| !below.as_os_str().is_empty());
            let name = below.unwrap_or(&folder).display().to_string();
            Check::new(Part::Onnx, name, move |device| {
                let case = Self::load(&folder)?;
                let is_small = case.program.nodes().len() < NETWORK_NODES;
                match runner::check_program(device, &case.program, &case.sets, case.tolerance, is_small) {
                    Err(Outcome::Failed(_)) if case.is_random() => {
                        Err(Outcome::Unsupported("its values depend on the generator".into()))
                    }
                    verdict => verdict,
                }
            })
        };
        Ok(Self::find(root)?.into_iter().map(check).collect())
    }

    /// Whether the expected outputs are one generator's random numbers, which no other reproduces.
    pub fn is_random(&self) -> bool {
        let draws = |op: &str| op.starts_with("Random") || op == "Bernoulli" || op == "Multinomial";
        let may_train = self.program.inputs().len() == 3;
        let nodes = self.program.nodes();
        nodes.len() < NETWORK_NODES
            && nodes.iter().any(|node| draws(&node.op_type) || (node.op_type == "Dropout" && may_train))
    }
}

fn read(path: &Path) -> Result<Vec<u8>> {
    fs::read(path).map_err(|cause| Error::io(path, cause))
}

fn folders_in(path: &Path) -> Result<Vec<PathBuf>> {
    let entries =
        fs::read_dir(path).and_then(|entries| entries.map(|entry| Ok(entry?.path())).collect::<Result<Vec<_>, _>>());
    let mut folders = entries.map_err(|cause| Error::io(path, cause))?;
    folders.retain(|entry| entry.is_dir());
    folders.sort();
    Ok(folders)
}

fn values(folder: &Path, role: &str, ports: &[Port]) -> Result<Vec<Value>> {
    let value = |(number, port)| onnx::read_value(&read(&folder.join(format!("{role}_{number}.pb")))?, port);
    ports.iter().enumerate().map(value).collect()
}

//! Cases in ONNX's test layout.

use std::fs;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use abreast_graph::{Error, Interpreter, Port, Program, Reference, Result, Value, onnx};
use abreast_hal::Device;

use crate::check::{Check, Outcome, Part, Precision, Verdict};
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
            Check::numeric(Part::Onnx, name, move |device, precision| Self::load(&folder)?.verdict(device, precision))
        };
        Ok(Self::find(root)?.into_iter().map(check).collect())
    }

    fn verdict(&self, device: &Device, precision: Precision) -> Verdict {
        if let Some(flaw) = self.flaw() {
            return Err(Outcome::Unsupported(flaw.into()));
        }
        runner::check_program(device, precision, &self.program, &self.sets, self.tolerance, self.is_small())
    }

    fn is_small(&self) -> bool {
        self.program.nodes().len() < NETWORK_NODES
    }

    /// Why no implementation but the one that wrote the expected outputs could match them, if that is so.
    pub fn flaw(&self) -> Option<&'static str> {
        let has =
            |wanted: fn(&str) -> bool| self.is_small() && self.program.nodes().iter().any(|node| wanted(&node.op_type));
        let is_nonzero =
            |value: &Value| value.tensors().iter().any(|tensor| tensor.bytes().iter().any(|&byte| byte != 0));
        let trains =
            matches!(&self.sets[0].inputs[..], [_, ratio, training] if is_nonzero(ratio) && is_nonzero(training));
        if has(|op| op.starts_with("Random") || op == "Bernoulli" || op == "Multinomial")
            || (trains && has(|op| op == "Dropout"))
        {
            return Some("its values depend on the generator");
        }
        (has(|op| op == "DFT") && self.expects_its_own_rounding())
            .then_some("its expected values hold more rounding error than its tolerance allows")
    }

    /// Whether the reference, which computes in `f64`, misses the expected outputs by no more than `f32` rounding.
    fn expects_its_own_rounding(&self) -> bool {
        let DataSet { inputs, outputs } = &self.sets[0];
        Interpreter::new(self.program.clone()).run(&mut Reference, inputs.clone()).is_ok_and(|exact| {
            self.tolerance.compare(&exact, outputs).is_err() && Tolerance::norm(1e-6).compare(&exact, outputs).is_ok()
        })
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

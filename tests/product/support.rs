//! Small models, and a way to run the command.

use std::fs;
use std::path::PathBuf;
use std::process::Command;

use abreast::graph::ops::Binary;
use abreast::graph::{Builder, Result, ValueId, onnx};
use abreast::{DataType, TensorType};

pub const CONFIGS: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/configs");

/// An ONNX model whose inputs are `input_0` and so on, of these types.
pub fn model(
    inputs: &[(DataType, &[usize])],
    build: impl FnOnce(&mut Builder, &[ValueId]) -> Result<Vec<ValueId>>,
) -> Vec<u8> {
    let mut builder = Builder::new();
    let inputs: Vec<_> =
        inputs.iter().map(|&(dtype, shape)| builder.input(TensorType::new(dtype, shape)).unwrap()).collect();
    let outputs = build(&mut builder, &inputs).unwrap();
    onnx::export(&builder.finish(&outputs).unwrap()).unwrap()
}

/// A model that doubles its input.
pub fn doubling(dtype: DataType, shape: &[usize]) -> Vec<u8> {
    model(&[(dtype, shape)], |b, x| Ok(vec![b.add(Binary::Add, &[x[0], x[0]])?]))
}

/// A folder with the quick start's files, in which the command runs.
pub struct Folder(tempfile::TempDir);

pub struct Finished {
    pub code: i32,
    pub stdout: String,
    pub stderr: String,
}

impl Folder {
    pub fn new() -> Self {
        let folder = Self(tempfile::tempdir().unwrap());
        for name in ["digits.onnx", "digits.txt", "seven.png", "quickstart.yaml"] {
            fs::copy(format!("{CONFIGS}/{name}"), folder.path(name)).unwrap();
        }
        folder
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    pub fn write(&self, name: &str, contents: impl AsRef<[u8]>) -> &Self {
        fs::create_dir_all(self.path(name).parent().unwrap()).unwrap();
        fs::write(self.path(name), contents).unwrap();
        self
    }

    pub fn read(&self, name: &str) -> Vec<u8> {
        fs::read(self.path(name)).unwrap()
    }

    /// Runs the command with these arguments, split at spaces, where it sees no NVIDIA GPU.
    pub fn abreast(&self, arguments: &str) -> Finished {
        let mut command = Command::new(env!("CARGO_BIN_EXE_abreast"));
        command.args(arguments.split(' ')).current_dir(self.0.path());
        let output =
            command.env("CUDA_VISIBLE_DEVICES", "").env("XDG_CACHE_HOME", self.path("cache")).output().unwrap();
        let text = |bytes| String::from_utf8(bytes).unwrap();
        Finished {
            code: output.status.code().expect("it died of a signal"),
            stdout: text(output.stdout),
            stderr: text(output.stderr),
        }
    }

    /// The document that a command prints when it succeeds.
    #[track_caller]
    pub fn json(&self, arguments: &str) -> serde_json::Value {
        let finished = self.abreast(&format!("{arguments} --json"));
        assert_eq!(finished.code, 0, "{}", finished.stderr);
        serde_json::from_str(&finished.stdout).unwrap()
    }

    /// Asserts exit code 2, and a message with each of these parts.
    #[track_caller]
    pub fn refuses(&self, arguments: &str, parts: &[&str]) {
        let Finished { code, stderr, .. } = self.abreast(arguments);
        assert!(code == 2 && parts.iter().all(|part| stderr.contains(part)), "`{arguments}` gave {code}: {stderr}");
    }
}

/// An `.npy` file, as NumPy writes it.
pub fn npy(descr: &str, fortran_order: bool, shape: &str, data: &[u8]) -> Vec<u8> {
    let order = if fortran_order { "True" } else { "False" };
    let header = format!("{:117}\n", format!("{{'descr': '{descr}', 'fortran_order': {order}, 'shape': {shape}, }}"));
    [b"\x93NUMPY\x01\x00\x76\x00", header.as_bytes(), data].concat()
}

//! Small models, and a way to run the command.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use abreast::graph::ops::{Binary, Unary};
use abreast::graph::{Builder, Result, ValueId, onnx};
use abreast::{DataType, Model, Outputs, Report, Session, Tensor, TensorType};

pub const CONFIGS: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/configs");
pub const RELEASE: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/releases/0.1.0");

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

/// As in `picky:0 Relu | cpu:0 Tanh`.
pub fn layout(plan: &Report) -> String {
    let op = |name: &String| plan.nodes.iter().find(|node| node.name == *name).unwrap().op.clone();
    let partitions = plan
        .partitions
        .iter()
        .map(|part| format!("{} {}", part.device, part.nodes.iter().map(op).collect::<Vec<_>>().join(" ")));
    partitions.collect::<Vec<_>>().join(" | ")
}

/// A graph from `x`, of floats in this shape, to `y`; with an input, and what the reference makes of it.
pub struct Example {
    pub model: Model,
    pub input: Tensor,
    expected: Tensor,
}

impl Example {
    pub fn new(shape: &[usize], build: impl FnOnce(&mut Builder, ValueId) -> Result<ValueId>) -> Self {
        let (mut builder, input) = (Builder::new(), wavy(shape, 1.0));
        let x = builder.input(input.ty().clone()).unwrap();
        let y = build(&mut builder, x).unwrap();
        let graph = builder.finish(&[y]).unwrap();
        let expected = graph.evaluate(std::slice::from_ref(&input)).unwrap().remove(0);
        Self { model: Model::from_graph(&graph, &["x"], &["y"]).unwrap(), input, expected }
    }

    /// These operators, one after another, on sixteen floats.
    pub fn chain(operators: impl IntoIterator<Item = Unary>) -> Self {
        Self::new(&[16], |b, x| chain(b, x, operators))
    }

    pub fn inputs(&self) -> [(&'static str, Tensor); 1] {
        [("x", self.input.clone())]
    }

    #[track_caller]
    pub fn assert_right(&self, actual: &Tensor) {
        let compared = abreast_conformance::Tolerance::norm(1e-5)
            .compare(&[actual.clone().into()], &[self.expected.clone().into()]);
        assert_eq!(compared, Ok(()));
    }

    /// Runs it, and checks the result if there is one.
    #[track_caller]
    pub fn run(&self, session: &Session) -> abreast::Result<Outputs> {
        let outputs = session.run(self.inputs())?;
        self.assert_right(outputs.tensor("y")?);
        Ok(outputs)
    }
}

pub fn chain(builder: &mut Builder, first: ValueId, operators: impl IntoIterator<Item = Unary>) -> Result<ValueId> {
    operators.into_iter().try_fold(first, |value, op| builder.add(op, &[value]))
}

/// Floats within ±`size`, with no pattern that hides a misplaced one.
pub fn wavy(shape: &[usize], size: f32) -> Tensor {
    let mut random = fastrand::Rng::with_seed(shape.iter().product::<usize>() as u64);
    Tensor::new(shape, (0..shape.iter().product()).map(|_| size * (2.0 * random.f32() - 1.0)).collect()).unwrap()
}

/// Products with square weights of this width, each followed by a Tanh.
pub fn dense_layers(builder: &mut Builder, first: ValueId, width: usize, layers: usize) -> Result<ValueId> {
    (0..layers).try_fold(first, |value, _| {
        let weights = builder.constant(wavy(&[width, width], 2.0 / (width as f32).sqrt()));
        let product = builder.matmul(value, weights, false, false)?;
        builder.add(Unary::Tanh, &[product])
    })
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

    /// Also with the files of 0.1.0, which `tests/releases/README.md` describes.
    pub fn of_release() -> Self {
        let folder = Self::new();
        for subfolder in ["", "frames"] {
            for entry in fs::read_dir(Path::new(RELEASE).join(subfolder)).unwrap() {
                let path = entry.unwrap().path();
                if path.is_file() {
                    folder.write(path.strip_prefix(RELEASE).unwrap().to_str().unwrap(), fs::read(&path).unwrap());
                }
            }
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

    /// One array of an `.npz` file: its shape and its elements.
    pub fn array(&self, archive: &str, name: &str) -> (Vec<u64>, Vec<f32>) {
        let mut archive = zip::ZipArchive::new(std::io::Cursor::new(self.read(archive))).unwrap();
        let array = npyz::NpyFile::new(archive.by_name(&format!("{name}.npy")).unwrap()).unwrap();
        (array.shape().to_vec(), array.into_vec().unwrap())
    }

    /// The command with these arguments, split at spaces, where it sees no NVIDIA GPU.
    pub fn command(&self, arguments: &str) -> Command {
        let mut command = Command::new(env!("CARGO_BIN_EXE_abreast"));
        command.args(arguments.split(' ')).current_dir(self.0.path());
        command.env("CUDA_VISIBLE_DEVICES", "").env("XDG_CACHE_HOME", self.path("cache"));
        command
    }

    /// Runs that command.
    pub fn abreast(&self, arguments: &str) -> Finished {
        let output = self.command(arguments).output().unwrap();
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

//! A test's own `atc`, which it can steer and watch, with a cache beside it.

use std::path::{Path, PathBuf};
use std::process::Command;
use std::{env, fs};

use abreast::graph::ops::{Gather, Unary};
use abreast::graph::{Builder, Graph};
use abreast::hal::backend::Settings;
use abreast::hal::{ArtifactCache, Device};
use abreast::{Config, DataType, Tensor, TensorType};
use abreast_ascend::AscendBackend;
use tempfile::TempDir;

use crate::Outcome;

pub fn is_full() -> bool {
    env::var_os("ABREAST_TEST_FULL").is_some()
}

pub fn test_data(name: &str) -> PathBuf {
    Path::new(&env::var_os("ABREAST_TEST_DATA").unwrap_or_default()).join(name)
}

pub struct Toolkit {
    folder: TempDir,
    options: Vec<(String, String)>,
}

impl Toolkit {
    /// The stand-in's source lists the faults.
    pub fn new(fault: &str, options: &[(&str, &str)]) -> Outcome<Self> {
        let folder = tempfile::tempdir()?;
        let atc = folder.path().join("atc");
        // A copy could still be open for writing in another test's child.
        assert!(Command::new("ln").arg("-s").arg(env::var("TEST_ASCEND_ATC")?).arg(&atc).status()?.success());
        fs::write(folder.path().join("fault"), fault)?;
        fs::write(folder.path().join("runs"), "")?;
        fs::create_dir(folder.path().join("record"))?;
        let own =
            [("atc", atc), ("opp", folder.path().into())].map(|(name, path)| (name.into(), path.display().to_string()));
        let options = own.into_iter().chain(options.iter().map(|&(name, value)| (name.into(), value.into()))).collect();
        Ok(Self { folder, options })
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.folder.path().join(name)
    }

    /// A device as a new process would find it: only the cache is kept.
    pub fn open(&self) -> Outcome<Device> {
        let mut settings = Settings::default();
        settings.options = self.options.iter().cloned().collect();
        settings.cache = ArtifactCache::at(self.path("cache"));
        Ok(Device::list(&AscendBackend::default(), &settings)?.swap_remove(0))
    }

    pub fn config(&self) -> Outcome<Config> {
        let mut config = Config::default().on("ascend:0")?;
        config.options = self.options.iter().map(|(name, value)| (format!("ascend.{name}"), value.clone())).collect();
        config.cache_dir = Some(self.path("cache"));
        Ok(config)
    }

    /// The rest of each line in `atc`'s log that starts so.
    pub fn logged(&self, start: &str) -> Outcome<Vec<String>> {
        let log = fs::read_to_string(self.path("runs"))?;
        Ok(log.lines().filter_map(|line| line.strip_prefix(start)).map(String::from).collect())
    }

    /// How many prechecks, and how many builds, have started.
    pub fn runs(&self) -> Outcome<(usize, usize)> {
        let runs = self.logged("start ")?;
        let prechecks = runs.iter().filter(|run| run.contains("--mode=3")).count();
        Ok((prechecks, runs.len() - prechecks))
    }

    /// Gives all that `atc` has built to ONNX's own checker, and says how many files that was.
    pub fn check_what_was_built(&self) -> Outcome<usize> {
        let script = Path::new(env!("CARGO_MANIFEST_DIR")).join("scripts/check_onnx_files.py");
        let output = Command::new(test_data("venv/bin/python")).arg(script).arg(self.path("record")).output()?;
        assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
        Ok(String::from_utf8(output.stdout)?.trim().parse()?)
    }
}

/// A small network: it looks up two rows for each item of a batch, and applies a dense layer with a Relu.
pub struct Sample {
    pub graph: Graph,
    pub inputs: [Tensor; 1],
}

impl Sample {
    pub fn new(batch: usize) -> Outcome<Self> {
        let mut b = Builder::new();
        let mut matrix = |shape: [usize; 2]| {
            let values = (0..shape[0] * shape[1]).map(|index| (index % 7) as f32 - 2.0).collect();
            Tensor::new(shape, values).map(|tensor| b.constant(tensor))
        };
        let (table, weights) = (matrix([5, 3])?, matrix([6, 4])?);
        let indices = b.input(TensorType::new(DataType::I64, [batch, 2]))?;
        let rows = b.add(Gather { axis: 0 }, &[table, indices])?;
        let rows = b.reshape(rows, &[batch, 6])?;
        let product = b.matmul(rows, weights, false, false)?;
        let result = b.add(Unary::Relu, &[product])?;
        let indices = (0..2 * batch as i64).map(|index| index % 10 - 5).collect();
        Ok(Self { graph: b.finish(&[result])?, inputs: [Tensor::new([batch, 2], indices)?] })
    }

    /// Its values are small integers, so the result is exact.
    pub fn check(&self, device: &Device) -> abreast::hal::Result<()> {
        assert_eq!(device.evaluate(&self.graph, &self.inputs)?, self.graph.evaluate(&self.inputs)?);
        Ok(())
    }
}

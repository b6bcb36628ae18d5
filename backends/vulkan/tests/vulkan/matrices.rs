//! The shaders for cooperative matrices, by every method, and their tuning.

use abreast_graph::DataType;
use abreast_graph::ops::Unary;
use abreast_hal::{ArtifactCache, Aspect, Device, Result};
use abreast_vulkan::VulkanBackend;
use libtest_mimic::{Failed, Trial};

use crate::cases::{self, Build, Case};
use crate::runner::Runner;

/// More than any problem has rival methods.
const TURNS: usize = 24;

/// Sums of whole tiles, for which the product has a shorter loop; the shared cases fill none.
const WHOLE_DEPTH: [(&str, Build); 2] = [
    ("linear_of_whole_depth", |draft| draft.linear([300, 264, 768], true, Unary::Gelu)),
    ("linear_of_whole_tiles", |draft| draft.linear([256, 256, 128], false, Unary::Relu)),
];

/// Told of few multiprocessors, so that large tiles are among the rivals of these small problems.
fn device(tuning: &str, cache: ArtifactCache) -> Result<Device> {
    let backend = VulkanBackend::with_target(|target| target.compute_units = 16);
    crate::open(backend, &[("tuning", tuning)], cache)
}

pub fn trials() -> Vec<Trial> {
    let rotating = device("rotate", ArtifactCache::default());
    let mut trials = vec![Trial::test("matrices::tuning_is_cached_and_exported", tuning_is_cached_and_exported)];
    for (name, build) in cases::ALL.into_iter().chain(WHOLE_DEPTH) {
        let device = rotating.clone();
        let test = move || Runner::new(&device?, Case::new(DataType::F16, build)?)?.check_runs(TURNS);
        trials.push(Trial::test(format!("matrices::{name}"), test));
    }
    // Newer versions of lavapipe imitate them, but take many minutes to compile one shader.
    let has_matrices = rotating.is_ok_and(|device| device.info().aspects.contains(&Aspect::MatrixUnits));
    trials.into_iter().map(|trial| trial.with_ignored_flag(!has_matrices)).collect()
}

fn tuning_is_cached_and_exported() -> Result<(), Failed> {
    let case = Case::new(DataType::F16, |draft| draft.linear([40, 48, 200], true, Unary::Gelu))?;
    let folder = tempfile::tempdir()?;
    let first = device("measure", ArtifactCache::at(folder.path()))?;
    let tuned = Runner::of(first.compile(&case.graph)?, &case)?;
    tuned.check_runs(2)?;
    assert_eq!(first.compile_statistics().compiled, 1);
    tuned.check_runs(2)?;
    assert!(first.compile_statistics().compiled > 1);

    let (cached, bare) =
        (device("measure", ArtifactCache::at(folder.path()))?, device("measure", ArtifactCache::default())?);
    for executable in [cached.compile(&case.graph)?, bare.import(&case.graph, &tuned.executable.export()?)?] {
        let (device, runner) = (executable.device().clone(), Runner::of(executable, &case)?);
        runner.check_runs(4)?;
        assert_eq!(runner.output()?.bytes(), tuned.output()?.bytes());
        let statistics = device.compile_statistics();
        assert_eq!((statistics.compiled, statistics.from_cache), (0, 1));
    }
    Ok(())
}

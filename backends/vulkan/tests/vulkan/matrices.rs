//! Tuning the shaders for cooperative matrices. The crate's unit tests try each tiling.

use abreast_graph::DataType;
use abreast_graph::ops::Unary;
use abreast_hal::{ArtifactCache, Aspect, Device, Result};
use abreast_vulkan::VulkanBackend;
use libtest_mimic::{Failed, Trial};

use crate::cases::Case;
use crate::runner::Runner;

/// Told of few multiprocessors, so that large tiles are among the candidates of these small problems.
fn device(cache: ArtifactCache) -> Result<Device> {
    let backend = VulkanBackend::with_target(|target| target.compute_units = 16);
    crate::open(backend, &[], cache)
}

pub fn trial() -> Trial {
    let has_matrices = device(ArtifactCache::default()).is_ok_and(|device| device.has(Aspect::MatrixUnits));
    Trial::test("matrices::tuning_is_cached_and_exported", tuning_is_cached_and_exported)
        .with_ignored_flag(!has_matrices)
}

fn tuning_is_cached_and_exported() -> Result<(), Failed> {
    let case = Case::new(DataType::F16, |draft| draft.linear([140, 160, 200], true, Unary::Gelu))?;
    let folder = tempfile::tempdir()?;
    let first = device(ArtifactCache::at(folder.path()))?;
    let tuned = Runner::of(first.compile(&case.graph)?, &case)?;
    tuned.check_runs(2)?;
    let untuned = first.compile_statistics().compiled;
    tuned.executable.tune()?;
    tuned.check_runs(2)?;
    assert!(first.compile_statistics().compiled > untuned);

    let (cached, bare) = (device(ArtifactCache::at(folder.path()))?, device(ArtifactCache::default())?);
    for executable in [cached.compile(&case.graph)?, bare.import(&case.graph, &tuned.executable.export()?)?] {
        let (device, runner) = (executable.device().clone(), Runner::of(executable, &case)?);
        runner.executable.tune()?;
        runner.check_runs(4)?;
        assert_eq!(runner.output()?.bytes(), tuned.output()?.bytes());
        let statistics = device.compile_statistics();
        assert!(statistics.compiled == 0 && statistics.from_cache > 0, "{statistics:?}");
    }
    Ok(())
}

//! Tuning a product on a real device: its result stays right, and the cache and a native blob both keep the choice.

use abreast_graph::DataType;
use abreast_graph::ops::Unary;
use abreast_hal::{ArtifactCache, Device, Result};
use libtest_mimic::Failed;

use super::cases::Case;
use super::runner::Runner;

/// `open` gives a new device each time, as a new process would have.
pub fn tuning_is_cached_and_exported(
    open: impl Fn(ArtifactCache) -> Result<Device>,
    dtype: DataType,
) -> Result<(), Failed> {
    let case = Case::new(dtype, |draft| draft.linear([140, 160, 200], true, Unary::Gelu))?;
    let folder = tempfile::tempdir()?;
    let first = open(ArtifactCache::at(folder.path()))?;
    let tuned = Runner::of(first.compile(&case.graph)?, &case)?;
    tuned.check_runs(2)?;
    let untuned = first.compile_statistics().compiled;
    tuned.executable.tune()?;
    tuned.check_runs(4)?;
    assert!(first.compile_statistics().compiled > untuned, "no candidate was compiled");

    let (cached, bare) = (open(ArtifactCache::at(folder.path()))?, open(ArtifactCache::default())?);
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

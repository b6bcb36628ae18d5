//! The validation layer, as `scripts/validate-vulkan` sets it up, reports a missing barrier.

#![allow(unsafe_code)]

use std::process::{self, ExitCode};

use abreast_conformance::is_required;
use abreast_hal::{Argument, ArtifactCache, Command, MemoryKind, Result};
use abreast_vulkan::VulkanBackend;
use libtest_mimic::Trial;

/// The argument with which this test program runs [`plant_a_fault`] instead of its tests.
pub const PLANT_A_FAULT: &str = "--plant-a-fault";

const WRITER: &str = "#version 450
layout(local_size_x = 1) in;
layout(binding = 0) buffer Words { uint words[]; };
void main() { words[0] = 1u; }
";

/// Copies what a kernel writes. If the launch claims only to read, no barrier comes between the two.
fn write_and_copy(claims_to_read: bool) -> Result<()> {
    let device = crate::open(VulkanBackend::default(), &[], ArtifactCache::default())?;
    let (from, to) = (device.allocate(4, MemoryKind::Device)?, device.allocate(4, MemoryKind::Device)?);
    let argument = if claims_to_read { Argument::Read(from.clone()) } else { Argument::Write(from.clone()) };
    // SAFETY: the kernel stays inside its buffer. The false claim only leaves `to` undefined, and nothing reads that.
    let launch = unsafe { device.compile_kernel(WRITER, "main")?.launch([1; 3], [1; 3], vec![argument]) }?;
    device.queue()?.record(vec![launch, Command::Copy { from, to }])?.run()
}

pub fn plant_a_fault() -> ExitCode {
    write_and_copy(true).map_or(ExitCode::FAILURE, |()| ExitCode::SUCCESS)
}

pub fn trial() -> Trial {
    let test = || {
        write_and_copy(false)?;
        let script = concat!(env!("CARGO_MANIFEST_DIR"), "/../../scripts/validate-vulkan");
        let planted = process::Command::new(script).arg(std::env::current_exe()?).arg(PLANT_A_FAULT).output()?;
        let said = String::from_utf8_lossy(&planted.stderr);
        assert!(!planted.status.success() && said.contains("READ-AFTER-WRITE"), "{planted:?}");
        Ok(())
    };
    Trial::test("validation::reports_a_missing_barrier", test).with_ignored_flag(!is_required("vulkan-validation"))
}

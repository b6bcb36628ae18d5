//! Imported memory has no slack, so no kernel may touch a byte past its tensors.
#![cfg(target_os = "linux")]
#![allow(unsafe_code)]

use std::ptr::NonNull;

use abreast_conformance::{GraphCase, Sample};
use abreast_cpu::{CpuBackend, InstructionSet};
use abreast_hal::backend::Settings;
use abreast_hal::{Buffer, Command, Device, Result};
use memmap2::MmapMut;

/// A whole number of pages on any processor.
const GUARD: usize = 64 << 10;

/// A buffer that ends where a page starts which faults.
fn before_a_guard(device: &Device, bytes: usize) -> Result<Buffer> {
    let room = bytes.max(1).next_multiple_of(GUARD);
    let mut pages = MmapMut::map_anon(room + GUARD).unwrap();
    let (usable, guard) = pages.split_at_mut(room);
    // SAFETY: the guard is whole pages of the mapping, which nothing uses. The buffer owns the mapping.
    let whole = unsafe {
        assert_eq!(libc::mprotect(guard.as_mut_ptr().cast(), GUARD, libc::PROT_NONE), 0);
        device.import_host(NonNull::from(usable), pages)?
    };
    whole.view(room - bytes, bytes)
}

#[test]
fn kernels_stay_inside_their_tensors() -> Result<()> {
    for set in InstructionSet::available() {
        let device = Device::list(&CpuBackend::capped_at(set), &Settings::default())?.remove(0);
        for case in GraphCase::all() {
            let Sample { graph, inputs: given, .. } = case.sample()?;
            // Some traps are meant to fail, and must fail alike.
            let expected = device.evaluate(&graph, &given).ok();
            let Ok(executable) = device.compile(&graph) else { continue };
            let [inputs, outputs] = [executable.inputs(), executable.outputs()]
                .map(|types| types.iter().map(|ty| before_a_guard(&device, ty.bytes())).collect::<Result<Vec<_>>>());
            let (inputs, outputs) = (inputs?, outputs?);
            inputs.iter().zip(&given).try_for_each(|(buffer, tensor)| buffer.write(tensor.bytes()))?;

            let command = Command::Execute { executable, inputs, outputs: outputs.clone() };
            assert_eq!(device.queue()?.record(vec![command])?.run().is_ok(), expected.is_some(), "{}", case.name);
            for (buffer, tensor) in outputs.iter().zip(expected.iter().flatten()) {
                assert!(buffer.map(|bytes| bytes == tensor.bytes())?, "{} differs under {set:?}", case.name);
            }
        }
    }
    Ok(())
}

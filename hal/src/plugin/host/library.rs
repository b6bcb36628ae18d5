//! Opening a plugin's file.

use std::fs::File;
use std::io::{self, Read};
use std::path::Path;

use dlopen2::raw::Library;

use crate::plugin::table::{ENTRY, Entry};
use crate::{Error, Result};

/// A symbol that is missing is then an error now, and not the end of the process when it is first called.
#[cfg(unix)]
const FLAGS: Option<i32> = Some(libc::RTLD_NOW | libc::RTLD_LOCAL);
#[cfg(not(unix))]
const FLAGS: Option<i32> = None;

pub(super) fn entry(path: &Path) -> Result<Entry> {
    let refusal = |cause: &dyn std::fmt::Display| Error::InvalidArgument(cause.to_string());
    // The system would look for a bare name in its own folders.
    let path = std::path::absolute(path).map_err(|cause| refusal(&cause))?;
    check_whole(&path).map_err(|cause| refusal(&cause))?;
    let library = Library::open_with_flags(&path, FLAGS).map_err(|cause| match cause {
        dlopen2::Error::OpeningLibraryError(cause) => refusal(&cause),
        other => refusal(&other),
    })?;
    // Its threads and thread-local destructors may outlive whatever was made from it.
    let library = Box::leak(Box::new(library));
    // SAFETY: the header gives the function of this name this type.
    unsafe { library.symbol(ENTRY) }.map_err(|_| refusal(&format!("it is a library, but has no function {ENTRY}")))
}

/// The system's loader dies of a signal on an ELF file that is cut short. Linkers put the table of sections last.
fn check_whole(path: &Path) -> io::Result<()> {
    let metadata = path.metadata()?;
    if !metadata.is_file() {
        return Err(io::Error::other("it is not a file"));
    }
    let mut header = [0; 64];
    let is_elf64 = File::open(path)?.read_exact(&mut header).is_ok() && header.starts_with(b"\x7fELF\x02\x01");
    let number = |bytes: &[u8]| bytes.iter().rev().fold(0, |number, &byte| number << 8 | u64::from(byte));
    let (start, entry_size, entries) = (number(&header[40..48]), number(&header[58..60]), number(&header[60..62]));
    if is_elf64 && start.saturating_add(entry_size * entries) > metadata.len() {
        return Err(io::Error::other("it is truncated; download or build it again"));
    }
    Ok(())
}

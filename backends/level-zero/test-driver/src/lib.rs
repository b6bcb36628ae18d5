//! A Level Zero driver that poses as an Intel NPU, for tests. The real loader loads it.
//!
//! It runs IR one layer at a time on OpenVINO's CPU plugin, and rounds each `f16` tensor in between. It
//! returns the errors that Intel's Linux driver does, and aborts where that driver's behaviour would be
//! undefined. It shares no declaration with the back end: fields are found by their offsets in the headers.
//!
//! | Variable | Effect |
//! |---|---|
//! | `TEST_NPU_VERSION=1.8` | poses as a driver of that graph extension; see `pose.rs` for what else changes |
//! | `TEST_NPU_FAIL=CALL=CODE` | the first call of that name returns the hexadecimal code; `CALL#2` is the second |
//! | `TEST_NPU_LACKS=Gelu,MVN` | the compiler lacks these layers; `compiler` leaves the driver without one |
//! | `TEST_NPU_RECORD=DIR` | saves every input that is compiled, with its build flags |
//! | `TEST_NPU_OPENVINO=FILE` | OpenVINO's C library |
#![allow(unsafe_code)]
#![allow(clippy::undocumented_unsafe_blocks, reason = "all of it relies on the caller's keeping Level Zero's contract")]

mod commands;
mod compiler;
mod device;
mod graph;
mod model;
mod objects;
mod openvino;
mod pose;
mod profiling;
mod tables;

use std::ffi::CStr;

/// Success, or a `ze_result_t`.
type Status<T = ()> = Result<T, u32>;

const NOT_READY: u32 = 1;
const OUT_OF_DEVICE_MEMORY: u32 = 0x7000_0003;
const NOT_AVAILABLE: u32 = 0x7001_0001;
const UNINITIALIZED: u32 = 0x7800_0001;
const UNSUPPORTED_FEATURE: u32 = 0x7800_0003;
const INVALID_ARGUMENT: u32 = 0x7800_0004;
const NULL_HANDLE: u32 = 0x7800_0005;
const UNSUPPORTED_ALIGNMENT: u32 = 0x7800_000a;
const INVALID_NATIVE_BINARY: u32 = 0x7800_000f;
const UNKNOWN: u32 = 0x7fff_fffe;

const PAGE: usize = 4096;

fn require(condition: bool, code: u32) -> Status {
    if condition { Ok(()) } else { Err(code) }
}

/// An address that the caller gave.
#[repr(transparent)]
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Pointer(usize);

impl Pointer {
    fn is_null(self) -> bool {
        self.0 == 0
    }

    fn at(self, offset: usize) -> Self {
        Self(self.0 + offset)
    }

    fn get<T>(self, offset: usize) -> T {
        unsafe { (self.at(offset).0 as *const T).read_unaligned() }
    }

    fn set<T>(self, offset: usize, value: T) {
        unsafe { (self.at(offset).0 as *mut T).write_unaligned(value) }
    }

    fn bytes<'a>(self, len: usize) -> &'a mut [u8] {
        unsafe { std::slice::from_raw_parts_mut(self.0 as *mut u8, len) }
    }

    fn text(self) -> String {
        assert!(!self.is_null(), "a string is null");
        unsafe { CStr::from_ptr(self.0 as *const _) }.to_string_lossy().into_owned()
    }

    fn set_text(self, offset: usize, text: &str) {
        self.at(offset).bytes(text.len() + 1).copy_from_slice(&[text.as_bytes(), &[0]].concat());
    }

    /// Checks a structure's type tag.
    fn tagged(self, kind: u32) -> Self {
        assert_eq!(self.get::<u32>(0), kind, "a structure has the wrong type tag");
        self
    }

    /// The structure chained to this one.
    fn next(self) -> Option<Self> {
        Some(self.get::<Self>(8)).filter(|next| !next.is_null())
    }
}

/// Answers one half of a two-call query, whose size is an `N`.
fn give<N: TryFrom<usize> + PartialEq>(size: Pointer, target: Pointer, bytes: &[u8]) -> Status {
    let length = N::try_from(bytes.len()).map_err(|_| UNKNOWN)?;
    if target.is_null() {
        size.set(0, length);
    } else {
        require(size.get::<N>(0) == length, INVALID_ARGUMENT)?;
        target.bytes(bytes.len()).copy_from_slice(bytes);
    }
    Ok(())
}

/// Declares the driver's entry points. A panic in one aborts the process.
macro_rules! entry_points {
    ($(fn $name:ident($($argument:tt: $ty:ty),* $(,)?) $body:block)+) => {$(
        pub extern "C" fn $name($($argument: $ty),*) -> u32 {
            let call = || -> $crate::Status { $body };
            $crate::pose::injected(stringify!($name)).and_then(|()| call()).err().unwrap_or(0)
        }
    )+};
}

use entry_points;

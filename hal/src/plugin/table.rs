//! The C interface. `include/abreast_plugin.h` declares the same, and is its reference.

#![allow(missing_docs, reason = "the header documents each item")]

use std::ffi::c_void;

/// Changes whenever a plugin that was built before could no longer be called.
pub const VERSION: u32 = 1;

/// The name of the function that a plugin exports, of type [`Entry`].
pub const ENTRY: &str = "abreast_plugin";

pub type Entry = unsafe extern "C" fn(host_version: u32) -> *const Table;

/// One of the plugin's objects.
pub type Handle = *mut c_void;

/// [`OK`], or what sort of failure a call met.
pub type Status = u32;

macro_rules! constants {
    ($($name:ident = $value:literal,)+) => {
        $(pub const $name: u32 = $value;)+

        /// For checking the header.
        #[doc(hidden)]
        pub const CONSTANTS: &[(&str, u32)] = &[("VERSION", VERSION), $((stringify!($name), $name)),+];
    };
}

constants! {
    OK = 0,
    FAILED = 1,
    UNAVAILABLE = 2,
    INVALID_ARGUMENT = 3,
    UNSUPPORTED = 4,
    OUT_OF_MEMORY = 5,
    OVER_LIMIT = 6,
    COMPILE_FAILED = 7,
    DEVICE_LOST = 8,
    TIMEOUT = 9,
    INDEX_OUT_OF_RANGE = 10,
    BAD_MODEL = 11,

    OBJECT_BACKEND = 0,
    OBJECT_DEVICE = 1,
    OBJECT_BUFFER = 2,
    OBJECT_EXECUTABLE = 3,
    OBJECT_QUEUE = 4,
    OBJECT_LIST = 5,
    OBJECT_FENCE = 6,

    QUERY_INFO = 0,
    QUERY_MEMORY_IN_USE = 1,
    QUERY_MEMORY_FREE = 2,
    QUERY_COMPILE_STATISTICS = 3,

    MEMORY_DEVICE = 0,
    MEMORY_HOST = 1,
    MEMORY_SHARED = 2,

    COMMAND_COPY = 0,
    COMMAND_FILL = 1,
    COMMAND_EXECUTE = 2,
}

#[repr(C)]
#[derive(Clone, Copy)]
pub struct Bytes {
    pub data: *const u8,
    pub size: usize,
}

#[repr(C)]
#[derive(Clone, Copy)]
pub struct Sink {
    pub context: *mut c_void,
    pub put: unsafe extern "C" fn(context: *mut c_void, bytes: Bytes),
}

#[repr(C)]
pub struct Failure {
    pub message: Sink,
    pub requested: u64,
    pub limit: u64,
}

#[repr(C)]
pub struct Weight {
    pub id: [u8; 16],
    pub borrow: unsafe extern "C" fn(*const Weight, Sink, *mut Failure) -> Status,
    pub retain: unsafe extern "C" fn(*const Weight),
    pub release: unsafe extern "C" fn(*const Weight),
}

#[repr(C)]
pub struct Subgraph {
    pub onnx: Bytes,
    pub weights: *const *const Weight,
    pub weight_count: usize,
    pub allows_half: bool,
}

#[repr(C)]
#[derive(Clone, Copy)]
pub struct Range {
    pub buffer: Handle,
    pub offset: usize,
    pub size: usize,
}

#[repr(C)]
pub struct Command {
    pub kind: u32,
    pub byte: u8,
    pub executable: Handle,
    pub inputs: *const Range,
    pub input_count: usize,
    pub outputs: *const Range,
    pub output_count: usize,
}

/// An entry that may fail, and that a plugin may leave out.
macro_rules! entry {
    ($($parameter:ty),+) => { Option<unsafe extern "C" fn($($parameter,)+ *mut Failure) -> Status> };
}

#[repr(C)]
#[derive(Clone, Copy)]
pub struct Table {
    pub version: u32,
    pub release: Option<unsafe extern "C" fn(u32, Handle)>,

    pub open: entry!(*mut Handle),
    pub describe: entry!(Handle, Sink),
    pub devices: entry!(Handle, Bytes, Sink),

    pub query: entry!(Handle, u32, Sink),
    pub split: entry!(Handle, Bytes, Sink),

    pub allocate: entry!(Handle, usize, u32, *mut Handle),
    pub write: entry!(Range, *const u8),
    pub read: entry!(Range, *mut u8),
    pub map: entry!(Range, bool, Sink),

    pub survey: entry!(Handle, *const Subgraph, Sink),
    pub compile: entry!(Handle, *const Subgraph, *mut Handle),
    pub import_blob: entry!(Handle, *const Subgraph, Bytes, *mut Handle),
    pub export_blob: entry!(Handle, Sink),
    pub build_log: entry!(Handle, Sink),
    pub profile: entry!(*const Command, Sink),
    pub evict: entry!(Handle),

    pub queue: entry!(Handle, *mut Handle),
    pub record: entry!(Handle, *const Command, usize, *mut Handle),
    pub submit: entry!(Handle, *mut Handle),
    pub run: entry!(Handle),
    pub wait: entry!(Handle, u64),
    pub elapsed: entry!(Handle, *mut u64),
}

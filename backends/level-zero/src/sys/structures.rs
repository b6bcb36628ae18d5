//! Structures, each with its size and some offsets as the C headers lay them out on 64-bit targets.
#![allow(dead_code, reason = "every field holds its place, whether or not it is read")]

use std::ffi::{c_char, c_void};
use std::ptr;

/// Any of the driver's objects.
#[repr(transparent)]
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Handle(*mut c_void);

// SAFETY: a handle is only a name, and Level Zero lets any thread use it.
unsafe impl Send for Handle {}
// SAFETY: as above.
unsafe impl Sync for Handle {}

impl Handle {
    pub const NULL: Self = Self(ptr::null_mut());
}

/// How most structures start.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct Header {
    pub kind: u32,
    pub next: *const c_void,
}

impl Header {
    /// Chains another structure, which must stay where it is for as long as this one is used.
    pub fn chain<T>(&mut self, next: *const T) {
        self.next = next.cast();
    }
}

/// Declares structures whose default is all zeros but for the type tag, if they have one.
macro_rules! structures {
    ($(
        $name:ident $(= $kind:literal)?, $size:literal bytes { $($field:ident $(@ $offset:literal)?: $ty:ty),* $(,)? }
    )+) => {$(
        #[repr(C)]
        #[derive(Clone, Copy)]
        pub struct $name {
            $(#[doc = stringify!($kind)] pub header: Header,)?
            $(pub $field: $ty,)*
        }

        impl Default for $name {
            fn default() -> Self {
                // SAFETY: every field is made of integers and raw pointers, for which zero is a value.
                let blank: Self = unsafe { std::mem::zeroed() };
                $(let blank = Self { header: Header { kind: $kind, next: ptr::null() }, ..blank };)?
                blank
            }
        }

        #[cfg(target_pointer_width = "64")]
        const _: () = {
            assert!(size_of::<$name>() == $size);
            $($(assert!(std::mem::offset_of!($name, $field) == $offset);)?)*
        };
    )+};
}

// The core API.
structures! {
    InitDriverTypeDesc = 0x2_0021, 24 bytes { flags @ 16: u32 }
    DriverProperties = 0x1, 40 bytes { uuid @ 16: [u8; 16], version @ 32: u32 }
    ExtensionProperties, 260 bytes { name: [u8; 256], version @ 256: u32 }
    DeviceProperties = 0x3, 368 bytes {
        kind @ 16: u32,
        vendor_id @ 20: u32,
        device_id @ 24: u32,
        flags: u32,
        revision @ 32: u32,
        clock_mhz @ 36: u32,
        max_allocation @ 40: u64,
        max_contexts: u32,
        max_priority: u32,
        threads_per_unit: u32,
        simd_width: u32,
        units_per_subslice: u32,
        subslices_per_slice: u32,
        slices @ 72: u32,
        timer_resolution_ns @ 80: u64,
        timestamp_bits: u32,
        kernel_timestamp_bits: u32,
        uuid @ 96: [u8; 16],
        name @ 112: [u8; 256],
    }
    QueueGroupProperties = 0x6, 40 bytes { flags @ 16: u32, max_fill_pattern @ 24: usize, queues @ 32: u32 }
    ContextDesc = 0xd, 24 bytes { flags @ 16: u32 }
    QueueDesc = 0xe, 40 bytes { group @ 16: u32, index: u32, flags: u32, mode @ 28: u32, priority @ 32: u32 }
    ListDesc = 0xf, 24 bytes { group @ 16: u32, flags @ 20: u32 }
    FenceDesc = 0x12, 24 bytes { flags @ 16: u32 }
    HostMemoryDesc = 0x16, 24 bytes { flags @ 16: u32 }
    SystemMemoryDesc = 0x2_0037, 32 bytes { address @ 16: *mut u8, size @ 24: u64 }
    MutableListDesc = 0x2_0016, 24 bytes { flags @ 16: u32 }
    MutableCommandIdDesc = 0x2_0017, 24 bytes { flags @ 16: u32 }
    MutableCommandsDesc = 0x2_0018, 24 bytes { flags @ 16: u32 }
    MutableArgumentDesc = 0x2_0020, 40 bytes { command @ 16: u64, index @ 24: u32, address @ 32: *const u8 }
}

// The NPU's extensions. Where a structure has grown, this is its last form: an earlier one is a prefix of it,
// under the tag that the constants below give.
structures! {
    ExtensionRequest = 0x1, 40 bytes { name @ 16: *const c_char, version @ 24: u32, table @ 32: *mut *const c_void }
    CompilerVersion, 4 bytes { major: u16, minor @ 2: u16 }
    DeviceGraphProperties = 0xf, 56 bytes {
        extension_version @ 16: u32,
        compiler @ 20: CompilerVersion,
        formats @ 24: u32,
        max_opset @ 28: u32,
        elf_version @ 32: [u32; 3],
        runtime_version @ 44: [u32; 3],
    }
    GraphDesc = 0xe, 56 bytes {
        format @ 16: u32,
        size @ 24: usize,
        input @ 32: *const u8,
        build_flags @ 40: *const c_char,
        flags @ 48: u32,
    }
    InputHash = 0x8, 24 bytes { hash @ 16: u64 }
    GraphProperties = 0x11, 32 bytes { arguments @ 16: u32, stages @ 20: u32, flags @ 24: u32 }
    ArgumentProperties = 0xd, 8776 bytes {
        name @ 16: [u8; 256],
        direction @ 272: u32,
        dims @ 276: [u32; 5],
        network_precision @ 296: u32,
        network_layout: u32,
        device_precision @ 304: u32,
        device_layout @ 308: u32,
        reverse_scale @ 312: f32,
        zero_point: u8,
        rank @ 320: u32,
        friendly_name @ 324: [u8; 256],
        tensor_names @ 580: [[u8; 256]; 32],
        tensor_name_count @ 8772: u32,
    }
    StrideSupport = 0x9, 24 bytes { is_dynamic @ 16: u8 }
    TensorValue = 0xa, 24 bytes { address @ 16: *const u8 }
    StridesValue = 0xb, 40 bytes { strides @ 16: [u32; 5] }
    MemoryQuery, 16 bytes { total: u64, allocated @ 8: u64 }
    LayerTime, 368 bytes {
        name: [u8; 256],
        kind @ 256: [u8; 50],
        status @ 308: u32,
        start_ns @ 312: u64,
        duration_ns @ 320: u64,
        id: u32,
        fused_id: u64,
        matrix_ns @ 344: u64,
        software_ns @ 352: u64,
        transfer_ns @ 360: u64,
    }
}

/// The tags of structures' earlier forms.
pub mod earlier {
    pub const DEVICE_GRAPH_PROPERTIES: u32 = 0x1;
    pub const GRAPH_DESC: u32 = 0x2;
    pub const GRAPH_PROPERTIES: u32 = 0x3;
    pub const GRAPH_PROPERTIES_2: u32 = 0x10;
    pub const ARGUMENT_PROPERTIES: u32 = 0x4;
    pub const MUTABLE_ARGUMENT_DESC: u32 = 0x7;
}

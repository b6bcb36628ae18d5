//! AscendCL, opened at run time.
#![allow(unsafe_code, non_camel_case_types, non_snake_case)]

use std::ffi::{CStr, c_char, c_void};
use std::ptr;
use std::sync::OnceLock;

use abreast_graph::DataType;
use abreast_hal::{Error, Result};
use dlopen2::raw::Library;

const LIBRARY: &str = "libascendcl.so";

macro_rules! declarations {
    (
        handles { $($handle:ident),+ }
        opaque { $($opaque:ident),+ }
        enums { $($enumeration:ident { $($constant:ident = $value:literal,)+ })+ }
        structs { $($structure:ident { $($field:ident: $field_type:ty),+ })+ }
        functions { $($function:ident($($argument:ty),*) -> $result:ty;)+ }
        newer_functions { $($newer:ident($($newer_argument:ty),*) -> $newer_result:ty;)+ }
    ) => {
        $(
            #[repr(transparent)]
            #[derive(Clone, Copy, PartialEq)]
            pub struct $handle(*mut c_void);

            impl $handle {
                pub const NULL: Self = Self(ptr::null_mut());
            }

            // SAFETY: any thread may use it, once it has made the context current.
            unsafe impl Send for $handle {}
            // SAFETY: as above.
            unsafe impl Sync for $handle {}
        )+
        $(
            #[repr(C)]
            pub struct $opaque([u8; 0]);
        )+
        $(
            #[repr(transparent)]
            #[derive(Clone, Copy, PartialEq, Eq)]
            pub struct $enumeration(pub i32);

            $(pub const $constant: $enumeration = $enumeration($value);)+
        )+
        $(
            #[repr(C)]
            pub struct $structure {
                $(pub $field: $field_type,)+
            }
        )+

        /// The library's functions.
        pub struct Api {
            $(pub $function: unsafe extern "C" fn($($argument),*) -> $result,)+
            $(pub $newer: Option<unsafe extern "C" fn($($newer_argument),*) -> $newer_result>,)+
        }

        impl Api {
            /// # Safety
            /// The library is AscendCL.
            unsafe fn of(library: &'static Library) -> Result<Self, dlopen2::Error> {
                // SAFETY: each symbol has the signature that is declared for it.
                unsafe {
                    Ok(Self {
                        $($function: library.symbol(stringify!($function))?,)+
                        $($newer: library.symbol(stringify!($newer)).ok(),)+
                    })
                }
            }
        }
    };
}

include!("declarations.rs");

/// Calls a function that returns a status. It is as unsafe as that function.
macro_rules! call {
    ($api:ident.$function:ident($($argument:expr),*)) => {
        $api.check(stringify!($function), ($api.$function)($($argument),*))
    };
}

pub(crate) use call;

/// A call that failed.
pub struct Failure {
    call: &'static str,
    code: aclError,
    explanation: String,
}

impl Failure {
    /// The error for a call that needed this many bytes.
    pub fn allocating(self, requested: usize) -> Error {
        match self.code {
            ACL_ERROR_BAD_ALLOC | ACL_ERROR_RT_MEMORY_ALLOCATION | ACL_ERROR_GE_MEMORY_ALLOCATION => {
                Error::OutOfMemory { requested }
            }
            _ => self.into(),
        }
    }
}

impl From<Failure> for Error {
    fn from(Failure { call, code, explanation }: Failure) -> Self {
        let message = format!("error {} {explanation}", code.0).trim_end().to_owned();
        match code {
            ACL_ERROR_RT_MODEL_EXECUTE
            | ACL_ERROR_RT_AICORE_TIMEOUT
            | ACL_ERROR_RT_AICORE_EXCEPTION
            | ACL_ERROR_RT_AICPU_EXCEPTION => Self::DeviceLost(format!("{call} gave {message}")),
            _ => Self::Driver { call, message },
        }
    }
}

impl Api {
    /// The library, initialised. It is never finalised, since a process can't initialise it again.
    pub fn get() -> Result<&'static Self> {
        static API: OnceLock<Result<Api>> = OnceLock::new();
        API.get_or_init(Self::start).as_ref().map_err(Clone::clone)
    }

    fn start() -> Result<Self> {
        let unavailable = |cause: dlopen2::Error| {
            Error::Unavailable(format!("cannot load {LIBRARY}: install CANN and source its set_env.sh ({cause})"))
        };
        let library = Box::leak(Box::new(Library::open(LIBRARY).map_err(unavailable)?));
        // SAFETY: this name is AscendCL's.
        let api = unsafe { Self::of(library) }.map_err(unavailable)?;
        // SAFETY: the configuration is optional.
        match unsafe { call!(api.aclInit(ptr::null())) } {
            // The application may use AscendCL too.
            Ok(()) | Err(Failure { code: ACL_ERROR_REPEAT_INITIALIZE, .. }) => Ok(api),
            Err(failure) => Err(Error::Unavailable(Error::from(failure).to_string())),
        }
    }

    pub fn check(&self, call: &'static str, code: aclError) -> Result<(), Failure> {
        if code == ACL_SUCCESS {
            return Ok(());
        }
        // SAFETY: the text is this thread's, and lasts until its next call.
        Err(Failure { call, code, explanation: unsafe { text((self.aclGetRecentErrMsg)()) } })
    }
}

/// # Safety
/// The pointer is null, or to a C string.
pub unsafe fn text(pointer: *const c_char) -> String {
    if pointer.is_null() {
        return String::new();
    }
    // SAFETY: the caller's promise.
    unsafe { CStr::from_ptr(pointer) }.to_string_lossy().trim().to_owned()
}

/// An object that the library has just made, unless it had no room.
pub fn created<T>(call: &'static str, object: *mut T) -> Result<*mut T> {
    if object.is_null() { Err(Error::Driver { call, message: "it gave null".into() }) } else { Ok(object) }
}

/// The element types that this back end takes, with AscendCL's numbers.
pub fn data_type(dtype: DataType) -> Option<aclDataType> {
    Some(match dtype {
        DataType::F32 => ACL_FLOAT,
        DataType::F16 => ACL_FLOAT16,
        DataType::I8 => ACL_INT8,
        DataType::I32 => ACL_INT32,
        DataType::U8 => ACL_UINT8,
        DataType::I64 => ACL_INT64,
        DataType::Bool => ACL_BOOL,
        _ => return None,
    })
}

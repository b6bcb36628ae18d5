//! OpenVINO's C library, which checks whole models and computes single layers.

use std::collections::HashMap;
use std::ffi::{c_char, c_void};
use std::ptr::null_mut;
use std::sync::{Arc, LazyLock, Mutex};

use dlopen2::raw::Library;

use crate::Pointer;

type Object = *mut c_void;

/// Compiled layers are kept, since most recur, up to this many.
const KEPT_KERNELS: usize = 256;

#[repr(C)]
struct Shape {
    rank: i64,
    dims: *const usize,
}

static LIBRARY: LazyLock<Library> = LazyLock::new(|| {
    Library::open(std::env::var_os("TEST_NPU_OPENVINO").expect("TEST_NPU_OPENVINO names OpenVINO's C library")).unwrap()
});

/// Calls one of the library's functions, which are given here by name and by the types of their arguments.
macro_rules! call {
    ($name:ident($($value:expr => $ty:ty),*)) => {
        unsafe { LIBRARY.symbol::<unsafe extern "C" fn($($ty),*) -> i32>(stringify!($name)).unwrap()($($value),*) }
    };
}

fn check(status: i32) -> Result<(), String> {
    let message = || unsafe { LIBRARY.symbol::<extern "C" fn() -> Pointer>("ov_get_last_err_msg").unwrap()() };
    if status == 0 { Ok(()) } else { Err(message().text()) }
}

/// One of the library's objects, and the name of the function that frees it.
struct Owned(Object, &'static str);

unsafe impl Send for Owned {}
unsafe impl Sync for Owned {}

impl Owned {
    fn new(free: &'static str, create: impl FnOnce(*mut Object) -> i32) -> Result<Self, String> {
        let mut object = null_mut();
        check(create(&mut object)).map(|()| Self(object, free))
    }
}

impl Drop for Owned {
    fn drop(&mut self) {
        unsafe { LIBRARY.symbol::<unsafe extern "C" fn(Object)>(self.1).unwrap()(self.0) }
    }
}

static CORE: LazyLock<Owned> =
    LazyLock::new(|| Owned::new("ov_core_free", |core| call!(ov_core_create(core => *mut Object))).unwrap());

/// Memory that the library reads or writes in place.
pub struct View<'a> {
    /// As IR's ports name it.
    pub precision: &'a str,
    pub shape: &'a [usize],
    pub data: *const u8,
}

fn tensor(view: &View) -> Result<Owned, String> {
    let codes = [("BOOL", 1), ("FP32", 4), ("I8", 7), ("I32", 9), ("I64", 10), ("U8", 16)];
    let (_, code) = codes.into_iter().find(|(name, _)| *name == view.precision).ok_or("an unknown precision")?;
    let shape = Shape { rank: view.shape.len() as i64, dims: view.shape.as_ptr() };
    Owned::new(
        "ov_tensor_free",
        |tensor| call!(ov_tensor_create_from_host_ptr(code => u32, shape => Shape, view.data => *const u8, tensor => *mut Object)),
    )
}

fn read(xml: &str, weights: &[u8]) -> Result<Owned, String> {
    let weights = if weights.is_empty() { &[0] } else { weights };
    let weights = tensor(&View { precision: "U8", shape: &[weights.len()], data: weights.as_ptr() })?;
    Owned::new("ov_model_free", |model| {
        call!(ov_core_read_model_from_memory_buffer(
            CORE.0 => Object, xml.as_ptr() => *const u8, xml.len() => usize, weights.0 => Object, model => *mut Object
        ))
    })
}

/// Whether the reader, which the real compiler shares, accepts a model's layers, types and shapes.
pub fn validate(xml: &str, weights: &[u8]) -> Result<(), String> {
    read(xml, weights).map(drop)
}

/// A compiled model of one layer.
pub struct Kernel {
    request: Mutex<Owned>,
    _compiled: Owned,
    _source: Arc<Source>,
}

/// A model's XML and its weights.
type Source = (String, Vec<u8>);

impl Kernel {
    pub fn of(source: Source) -> Result<Arc<Self>, String> {
        static KERNELS: LazyLock<Mutex<HashMap<Arc<Source>, Arc<Kernel>>>> = LazyLock::new(Mutex::default);
        if let Some(known) = KERNELS.lock().unwrap().get(&source) {
            return Ok(known.clone());
        }
        let source = Arc::new(source);
        let kernel = Arc::new(Self::compile(source.clone())?);
        let mut kernels = KERNELS.lock().unwrap();
        if kernels.len() >= KEPT_KERNELS {
            kernels.clear();
        }
        kernels.insert(source, kernel.clone());
        Ok(kernel)
    }

    fn compile(source: Arc<Source>) -> Result<Self, String> {
        type Compile = unsafe extern "C" fn(Object, Object, *const c_char, usize, *mut Object, ...) -> i32;
        let model = read(&source.0, &source.1)?;
        let settings = [c"INFERENCE_PRECISION_HINT", c"f32", c"NUM_STREAMS", c"0", c"SNIPPETS_MODE", c"DISABLE"];
        let [a, b, c, d, e, f] = settings.map(|text| text.as_ptr());
        let compiled = Owned::new("ov_compiled_model_free", |compiled| unsafe {
            let compile = LIBRARY.symbol::<Compile>("ov_core_compile_model").unwrap();
            compile(CORE.0, model.0, c"CPU".as_ptr(), settings.len(), compiled, a, b, c, d, e, f)
        })?;
        let request = Owned::new(
            "ov_infer_request_free",
            |request| call!(ov_compiled_model_create_infer_request(compiled.0 => Object, request => *mut Object)),
        )?;
        Ok(Self { request: Mutex::new(request), _compiled: compiled, _source: source })
    }

    /// An output whose shape is not the one that the layer gives is an error.
    pub fn run(&self, inputs: &[View], outputs: &[View]) -> Result<(), String> {
        let request = self.request.lock().unwrap();
        for (index, input) in inputs.iter().enumerate() {
            let input = tensor(input)?;
            check(
                call!(ov_infer_request_set_input_tensor_by_index(request.0 => Object, index => usize, input.0 => Object)),
            )?;
        }
        for (index, output) in outputs.iter().enumerate() {
            let output = tensor(output)?;
            check(
                call!(ov_infer_request_set_output_tensor_by_index(request.0 => Object, index => usize, output.0 => Object)),
            )?;
        }
        check(call!(ov_infer_request_infer(request.0 => Object)))
    }
}

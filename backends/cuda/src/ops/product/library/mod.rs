//! Products by cuBLASLt or cuDNN, completed by `kernels/finish.cu`. Each library is loaded when it is first called.

#![allow(unsafe_code)]

/// Calls a function of the `sys` module in scope, whose status is zero on success.
macro_rules! library {
    ($function:ident($($argument:expr),* $(,)?)) => {
        match sys::$function($($argument),*) as u32 {
            0 => Ok(()),
            status => Err(abreast_hal::Error::Driver {
                call: stringify!($function),
                message: format!("status {status}"),
            }),
        }
    };
}

mod cublas;
mod cudnn;
mod handles;

use std::sync::{Arc, OnceLock};

use abreast_hal::Result;
use abreast_kernels::{Engine, Method, Program};

use self::handles::WORKSPACE_BYTES;
use super::Product;
use crate::api::{Address, Arguments, Context, Kernel, Launch, Limits, Memory};
use crate::ops::activation::Activation;
use crate::ops::no_such_method;
use crate::program;
use crate::step::Step;

const THREADS: usize = 256;

/// Its methods are its suggestions, by rank.
const CUBLAS: Engine = Engine::Library(0);
/// Its methods are its algorithms.
const CUDNN: Engine = Engine::Library(1);

pub(super) fn candidates(product: &Product, limits: &Limits) -> Vec<Method> {
    let Product { batch, m, n, output, .. } = *product;
    let (engine, count) = match product.image {
        _ if !limits.libraries || !product.has_vector_output() || product.quantized.is_some() => return Vec::new(),
        _ if product.is_gated || product.planes.is_some() => return Vec::new(),
        None if output.row == n && (batch == 1 || output.batch == m * n) => (CUBLAS, cublas::SUGGESTIONS),
        // cuDNN pads both ends alike, and wants every tensor dense.
        Some(image)
            if image.pads_begin == image.pads_end
                && (product.a.row, output.row) == (batch * image.channels, batch * n)
                && product.b.row == product.k =>
        {
            (CUDNN, cudnn::ALGORITHMS.len())
        }
        _ => return Vec::new(),
    };
    (0..count as u8).map(|number| Method { engine, parameters: [number, 0, 0, 0] }).collect()
}

pub(super) fn name(method: Method) -> String {
    let kind = if method.engine == CUBLAS { "cuBLASLt suggestion" } else { "cuDNN algorithm" };
    format!("{kind} {}", method.parameters[0])
}

pub(super) fn program(product: &Product, method: Method, limits: &Limits) -> Option<Program> {
    let finish = product.float.program(&program::FINISH).define("ACTIVATION", product.activation.function);
    candidates(product, limits).contains(&method).then(|| finish.define("THREADS", THREADS))
}

/// One stream's handles and the workspace that they share.
pub(crate) struct Libraries {
    context: Arc<Context>,
    workspace: OnceLock<Result<Arc<Memory>>>,
    cublas: OnceLock<Result<Arc<cublas::Cublas>>>,
    cudnn: OnceLock<Result<Arc<cudnn::Cudnn>>>,
}

impl Libraries {
    pub fn new(context: &Arc<Context>) -> Self {
        Self { context: context.clone(), workspace: OnceLock::new(), cublas: OnceLock::new(), cudnn: OnceLock::new() }
    }

    /// The library's call, and then a launch of `finish` for whatever the library leaves undone.
    pub fn steps(
        &self,
        product: &Product,
        method: Method,
        finish: &Arc<Kernel>,
        operands: &[Address],
    ) -> Result<Vec<Step>> {
        let operands @ [_, _, bias, residual, output] = product.operands(operands);
        let number = usize::from(method.parameters[0]);
        // cuBLASLt adds the bias and residual itself.
        let (call, addends) = if method.engine == CUBLAS {
            (self.cublas()?.prepare(product, operands, number)?, [0, 0])
        } else {
            let algorithm = *cudnn::ALGORITHMS.get(number).ok_or_else(no_such_method)?;
            (self.cudnn()?.prepare(product, operands, algorithm)?, [bias, residual])
        };
        let mut steps = vec![Step::Library(call)];
        if addends != [0, 0] || product.activation != Activation::IDENTITY {
            let vectors = product.batch * product.m * product.n / product.float.vector();
            let arguments = Arguments::new()
                .parameter()
                .addresses([addends[0], addends[1], output])
                .floats(product.activation.constants)
                .ints([vectors])
                .divisors([product.output.row / product.float.vector()])
                .finish();
            steps.push(Step::Launch(Launch::new(finish, vectors.div_ceil(THREADS), THREADS, arguments)));
        }
        Ok(steps)
    }

    fn cublas(&self) -> Result<Arc<cublas::Cublas>> {
        self.cublas.get_or_init(|| cublas::Cublas::load(|| self.workspace()).map(Arc::new)).clone()
    }

    fn cudnn(&self) -> Result<Arc<cudnn::Cudnn>> {
        self.cudnn.get_or_init(|| cudnn::Cudnn::load(|| self.workspace()).map(Arc::new)).clone()
    }

    fn workspace(&self) -> Result<Arc<Memory>> {
        self.workspace.get_or_init(|| Memory::on_device(&self.context, WORKSPACE_BYTES).map(Arc::new)).clone()
    }
}

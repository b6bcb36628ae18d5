//! Products by cuBLASLt or cuDNN, completed by `kernels/finish.cu`.

use std::sync::Arc;

use super::Product;
use crate::api::{Address, Arguments, Kernel, Launch};
use crate::libraries::{Libraries, cublas, cudnn};
use crate::ops::Method;
use crate::ops::activation::Activation;
use crate::program::{Entry, Program};
use crate::step::Step;
use abreast_hal::Result;

const THREADS: usize = 256;

#[derive(Clone, Copy, Debug)]
enum Algorithm {
    /// One of cuBLASLt's suggestions, by rank.
    Cublas(usize),
    Cudnn(cudnn::Algorithm),
}

struct Library {
    product: Product,
    algorithm: Algorithm,
}

pub(super) fn methods(product: &Product) -> Vec<Arc<dyn Method>> {
    let Product { batch, m, n, output, .. } = *product;
    let algorithms: Vec<_> = match product.image {
        _ if !product.vector_output => Vec::new(),
        None if output.row == n && (batch == 1 || output.batch == m * n) => {
            (0..cublas::SUGGESTIONS).map(Algorithm::Cublas).collect()
        }
        // cuDNN pads both ends alike, and wants every tensor dense.
        Some(image)
            if image.pads_begin == image.pads_end
                && (product.a.row, output.row) == (batch * image.channels, batch * n)
                && product.b.row == product.k =>
        {
            cudnn::ALGORITHMS.map(Algorithm::Cudnn).into()
        }
        _ => Vec::new(),
    };
    algorithms.into_iter().map(|algorithm| Arc::new(Library { product: *product, algorithm }) as _).collect()
}

impl Method for Library {
    fn name(&self) -> String {
        match self.algorithm {
            Algorithm::Cublas(rank) => format!("cuBLASLt suggestion {rank}"),
            Algorithm::Cudnn(algorithm) => format!("cuDNN algorithm {}", algorithm as u32),
        }
    }

    fn program(&self) -> Program {
        Program::new(Entry::Finish, self.product.float)
            .define("ACTIVATION", self.product.activation.function)
            .define("THREADS", THREADS)
    }

    fn bind(&self, kernel: &Arc<Kernel>, operands: &[Address], libraries: &Libraries) -> Result<Vec<Step>> {
        let product = &self.product;
        let operands @ [_, _, bias, residual, output] = product.operands(operands);
        // cuBLASLt adds the bias and residual itself.
        let (call, addends) = match self.algorithm {
            Algorithm::Cublas(rank) => (libraries.cublas()?.prepare(product, operands, rank)?, [0, 0]),
            Algorithm::Cudnn(algorithm) => {
                (libraries.cudnn()?.prepare(product, operands, algorithm)?, [bias, residual])
            }
        };
        let mut steps = vec![Step::Library(call)];
        if addends != [0, 0] || product.activation != Activation::IDENTITY {
            let vectors = product.batch * product.m * product.n / product.float.vector();
            let arguments = Arguments::default()
                .parameter()
                .addresses([addends[0], addends[1], output])
                .floats(product.activation.constants)
                .ints([vectors])
                .divisors([product.output.row / product.float.vector()])
                .finish();
            steps.push(Step::Launch(Launch::new(kernel, vectors.div_ceil(THREADS), THREADS, arguments)));
        }
        Ok(steps)
    }

    fn needs_library(&self) -> bool {
        true
    }
}

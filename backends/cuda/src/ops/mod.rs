//! The operators that this back end runs itself, and the methods that each can run by.

pub(crate) mod activation;
pub(crate) mod attention;
pub(crate) mod codes;
pub(crate) mod decode;
pub(crate) mod depthwise;
pub(crate) mod layer_norm;
pub(crate) mod linear;
pub(crate) mod product;
pub(crate) mod recurrent;
pub(crate) mod unfold;

use std::fmt::Debug;
use std::sync::Arc;

use abreast_hal::{Error, Result};
use abreast_kernels::{Method, Problem, Program};

use crate::api::{Address, Kernel, Launch, Limits};

/// Something to compute, with every extent and stride known and no address.
///
/// Its first five methods are those of [`abreast_kernels::Operation`].
pub(crate) trait Operator: Debug + Send + Sync {
    fn problem(&self, limits: &Limits) -> Problem;

    fn usual_methods(&self, _: &Limits) -> Vec<Method> {
        vec![Method::default()]
    }

    fn candidates(&self, _: &Limits) -> Vec<Method> {
        Vec::new()
    }

    fn program(&self, method: Method, limits: &Limits) -> Option<Program>;

    fn describe(&self, _: Method, _: &Limits) -> String {
        "the only method".into()
    }

    /// The launch that runs it on these operands, given the method's program loaded.
    fn launch(&self, method: Method, limits: &Limits, kernel: &Arc<Kernel>, operands: &[Address]) -> Result<Launch>;

    /// Itself, if it is one that a library can compute.
    fn as_product(&self) -> Option<&product::Product> {
        None
    }
}

fn no_such_method() -> Error {
    Error::InvalidArgument("an operation was given a method that it lacks".into())
}

/// Deals out `addresses` in order, with null for each operand that a problem lacks.
fn spread<const N: usize>(addresses: &[Address], present: [bool; N]) -> [Address; N] {
    let mut rest = addresses.iter().copied();
    present.map(|present| if present { rest.next().unwrap_or(0) } else { 0 })
}

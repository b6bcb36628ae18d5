//! The operators that this back end runs itself, each as a [`Problem`] with rival [`Method`]s.

pub(crate) mod activation;
pub(crate) mod attention;
pub(crate) mod depthwise;
pub(crate) mod layer_norm;
pub(crate) mod product;
pub(crate) mod unfold;

use std::sync::Arc;

use crate::api::{Address, Kernel, Limits};
use crate::libraries::Libraries;
use crate::program::Program;
use crate::step::Step;
use abreast_hal::Result;

/// Something to compute, with every extent and stride known and no address.
pub(crate) trait Problem: Send + Sync {
    /// The method to use until the problem repeats. Few kernels serve every shape.
    fn usual_method(&self, limits: &Limits) -> Arc<dyn Method>;

    /// The methods that might be the fastest.
    fn methods(&self, limits: &Limits) -> Vec<Arc<dyn Method>>;

    /// Names the problems that may share a choice of method.
    fn family(&self) -> String;

    /// About how many multiply-adds it takes.
    fn work(&self) -> usize;
}

/// One way to solve one problem.
pub(crate) trait Method: Send + Sync {
    /// Tells it from the problem's other methods, in profiles and in the cache.
    fn name(&self) -> String;

    /// The kernel of our own that it launches.
    fn program(&self) -> Program;

    /// The steps that run it on the problem's operands, given `program` compiled.
    fn bind(&self, kernel: &Arc<Kernel>, operands: &[Address], libraries: &Libraries) -> Result<Vec<Step>>;

    /// Whether it calls cuBLASLt or cuDNN.
    fn needs_library(&self) -> bool {
        false
    }
}

/// Rounds an extent that varies between runs up to five significant bits and a multiple of
/// `granule`, so that neighbouring lengths are tuned once.
fn bucket(extent: usize, granule: usize) -> usize {
    extent.next_multiple_of(granule.max(extent.next_power_of_two() / 32))
}

/// Deals out `addresses` in order, with null for each operand that a problem lacks.
fn spread<const N: usize>(addresses: &[Address], present: [bool; N]) -> [Address; N] {
    let mut rest = addresses.iter().copied();
    present.map(|present| if present { rest.next().unwrap_or(0) } else { 0 })
}

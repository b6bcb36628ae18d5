//! Making zeros of subnormal weights, by which Intel's processors take a hundred times as long to multiply.

/// What becomes of the subnormal weights and biases of products.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub enum Subnormals {
    Flush,
    Keep,
}

/// Makes zeros of subnormal weights, unless all the others are tiny too. Returns whether it did.
pub fn flush(weights: &mut [f32]) -> bool {
    /// Beside a weight of this size, a subnormal one is 2⁻⁶⁴ or less.
    const DOMINANT: f32 = f32::MIN_POSITIVE * (1u128 << 64) as f32;
    // With no early exit, the search is vectorised.
    let has_any = weights.iter().fold(false, |found, weight| found | weight.is_subnormal());
    let flushes = has_any && weights.iter().any(|weight| weight.abs() >= DOMINANT);
    if flushes {
        weights.iter_mut().filter(|weight| weight.is_subnormal()).for_each(|weight| *weight = 0.0);
    }
    flushes
}

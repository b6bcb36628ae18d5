//! The activations that can end a product.

use abreast_graph::ops::Unary;

/// A function of `kernels/activation.cuh` and its two constants.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct Activation {
    pub function: &'static str,
    pub constants: [f32; 2],
}

impl Activation {
    pub const IDENTITY: Self = Self { function: "identity", constants: [0.0; 2] };

    /// `None` if the kernels lack it.
    pub fn of(unary: Option<Unary>) -> Option<Self> {
        let (function, constants) = match unary {
            None => return Some(Self::IDENTITY),
            Some(Unary::Relu) => ("relu", [0.0; 2]),
            Some(Unary::LeakyRelu { alpha }) => ("leaky_relu", [alpha, 0.0]),
            Some(Unary::Clip { min, max }) => ("clip", [min, max]),
            Some(Unary::HardSigmoid { alpha, beta }) => ("hard_sigmoid", [alpha, beta]),
            Some(Unary::HardSwish) => ("hard_swish", [1.0 / 6.0, 0.5]),
            Some(Unary::Tanh) => ("tanh", [0.0; 2]),
            Some(Unary::Silu) => ("silu", [0.0; 2]),
            Some(Unary::Sigmoid) => ("sigmoid", [0.0; 2]),
            Some(Unary::Gelu) => ("gelu", [0.0; 2]),
            Some(Unary::GeluTanh) => ("gelu_tanh", [0.0; 2]),
            Some(_) => return None,
        };
        Some(Self { function, constants })
    }
}

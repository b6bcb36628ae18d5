//! This crate's own kernels, as source: files under `kernels/` specialised by macros.

use abreast_kernels::{Program, Template};

/// A kernel from a `.cu` file, after the headers that it needs. Its entry point is named as the file is, unless one file
/// serves several.
macro_rules! template {
    ($name:literal after $($header:literal),+) => {
        template!($name from $name after $($header),+)
    };
    ($name:literal from $file:literal after $($header:literal),+) => {
        Template {
            name: $name,
            text: |macros| {
                let entry_point = concat!("#define ENTRY_POINT ", $name, "\n");
                [macros, entry_point, $(source_file!($header)),+, source_file!(concat!($file, ".cu"))].concat()
            },
        }
    };
}

/// A file's text, marked so that the compiler's messages name it.
macro_rules! source_file {
    ($name:expr) => {
        concat!("#line 1 \"", $name, "\"\n", include_str!(concat!("../kernels/", $name)))
    };
}

pub(crate) static ATTENTION: Template =
    template!("attention" after "common.cuh", "codes.cuh", "wgmma.cuh", "attention_products.cuh", "attention.cuh");
pub(crate) static ATTENTION_HOPPER: Template = template!("attention_hopper"
    after "common.cuh", "cluster.cuh", "codes.cuh", "wgmma.cuh", "attention_products.cuh", "attention.cuh");
pub(crate) static DECODE: Template = template!("decode" after "common.cuh", "cluster.cuh", "halves.cuh");
pub(crate) static DEPTHWISE: Template = template!("depthwise" after "common.cuh", "activation.cuh");
pub(crate) static FINISH: Template = template!("finish" after "common.cuh", "activation.cuh");
pub(crate) static FIRST_LAYER: Template =
    template!("first_layer" after "common.cuh", "activation.cuh", "codes.cuh", "product.cuh", "quantized_sums.cuh");
pub(crate) static GROUPED: Template = template!("grouped" after "common.cuh", "activation.cuh", "product.cuh");
pub(crate) static LAYER_NORM: Template = template!("layer_norm" after "common.cuh", "codes.cuh");
pub(crate) static LINEAR_HOPPER: Template = template!("linear_hopper" after "common.cuh", "cluster.cuh", "wgmma.cuh", "halves.cuh", "activation.cuh", "linear.cuh");
pub(crate) static MATVEC: Template =
    template!("matvec" after "common.cuh", "halves.cuh", "activation.cuh", "linear.cuh");
pub(crate) static PRODUCT_HOPPER: Template = template!("product_hopper" after "common.cuh", "cluster.cuh", "wgmma.cuh", "activation.cuh", "product.cuh", "float_sums.cuh");
pub(crate) static PRODUCT_TILED: Template =
    template!("product_tiled" after "common.cuh", "cluster.cuh", "activation.cuh", "product.cuh", "float_sums.cuh");
pub(crate) static QUANTIZED_HOPPER: Template = template!("quantized_hopper" from "product_hopper"
    after "common.cuh", "cluster.cuh", "wgmma.cuh", "activation.cuh", "codes.cuh", "product.cuh", "quantized_sums.cuh");
pub(crate) static QUANTIZED_TILED: Template = template!("quantized_tiled" from "product_tiled"
    after "common.cuh", "cluster.cuh", "activation.cuh", "codes.cuh", "product.cuh", "quantized_sums.cuh");
pub(crate) static RECURRENT: Template = template!("recurrent" after "common.cuh", "cluster.cuh", "activation.cuh");
pub(crate) static UNFOLD: Template = template!("unfold" after "common.cuh");

/// The element types that the kernels here take.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Float {
    F16,
    Bf16,
    F32,
}

impl Float {
    pub fn bytes(self) -> usize {
        match self {
            Self::F16 | Self::Bf16 => 2,
            Self::F32 => 4,
        }
    }

    /// Whether it has 16 bits, and so runs on the tensor cores.
    pub fn is_half(self) -> bool {
        self != Self::F32
    }

    /// Elements in the widest access, 16 bytes.
    pub fn vector(self) -> usize {
        16 / self.bytes()
    }

    /// Its name in the kernels.
    pub fn storage_type(self) -> &'static str {
        if self.is_half() { "u16" } else { "float" }
    }

    /// Starts to specialise a kernel for this type.
    pub fn program(self, template: &'static Template) -> Program {
        Program::new(template).define("HALF", self.is_half()).define("BFLOAT", self == Self::Bf16)
    }
}

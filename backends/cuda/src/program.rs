//! This crate's own kernels, as source: files under `kernels/` specialised by macros.

use std::fmt::{Display, Write};

/// A file's name and text.
type File = (&'static str, &'static str);

macro_rules! files {
    ($($name:literal),+) => { &[$(($name, include_str!(concat!("../kernels/", $name)))),+] };
}

/// A kernel's entry point, named as its `.cu` file is.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Entry {
    Attention,
    Depthwise,
    Finish,
    LayerNorm,
    ProductHopper,
    ProductTiled,
    Unfold,
}

impl Entry {
    fn files(self) -> &'static [File] {
        match self {
            Self::Attention => files!["common.cuh", "wgmma.cuh", "attention_products.cuh", "attention.cu"],
            Self::Depthwise => files!["common.cuh", "activation.cuh", "depthwise.cu"],
            Self::Finish => files!["common.cuh", "activation.cuh", "finish.cu"],
            Self::LayerNorm => files!["common.cuh", "layer_norm.cu"],
            Self::ProductHopper => {
                files!["common.cuh", "cluster.cuh", "wgmma.cuh", "activation.cuh", "product.cuh", "product_hopper.cu"]
            }
            Self::ProductTiled => {
                files!["common.cuh", "cluster.cuh", "activation.cuh", "product.cuh", "product_tiled.cu"]
            }
            Self::Unfold => files!["common.cuh", "unfold.cu"],
        }
    }
}

/// The element types that the kernels here take.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Float {
    F16,
    F32,
}

impl Float {
    pub fn bytes(self) -> usize {
        match self {
            Self::F16 => 2,
            Self::F32 => 4,
        }
    }

    /// Elements in the widest access, 16 bytes.
    pub fn vector(self) -> usize {
        16 / self.bytes()
    }
}

/// One specialisation of a kernel. It is cheap to make and compare; its text is made only to compile it.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Program {
    entry: Entry,
    macros: String,
}

impl Program {
    pub fn new(entry: Entry, float: Float) -> Self {
        Self { entry, macros: String::new() }.flag("HALF", float == Float::F16)
    }

    pub fn define(mut self, name: &'static str, value: impl Display) -> Self {
        let _ = writeln!(self.macros, "#define {name} {value}");
        self
    }

    pub fn flag(self, name: &'static str, value: bool) -> Self {
        self.define(name, u8::from(value))
    }

    pub fn name(&self) -> &'static str {
        self.entry.files().last().map_or("", |(file, _)| file.trim_end_matches(".cu"))
    }

    #[cfg(test)]
    pub fn macros(&self) -> &str {
        &self.macros
    }

    pub fn text(&self) -> String {
        let mut text = self.macros.clone();
        for (name, contents) in self.entry.files() {
            let _ = write!(text, "#line 1 \"{name}\"\n{contents}");
        }
        text
    }
}

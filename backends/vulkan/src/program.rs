//! One of the shaders in `shaders/`, with the macros that specialise it.

use abreast_kernels::{Dialect, GlslLimits};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Shader {
    Product,
    AttentionSubgroup,
    AttentionWorkgroup,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Program {
    shader: Shader,
    numbers: Vec<(&'static str, usize)>,
    /// The name of a function in `activation.glsl`.
    activation: Option<&'static str>,
}

macro_rules! shader {
    ($($file:literal),+) => {
        concat!($(include_str!(concat!("../shaders/", $file))),+)
    };
}

impl Program {
    pub fn new(shader: Shader, threads: usize) -> Self {
        Self { shader, numbers: vec![("THREADS", threads)], activation: None }
    }

    pub fn define<const COUNT: usize>(
        mut self,
        names: [&'static str; COUNT],
        values: [impl Into<usize>; COUNT],
    ) -> Self {
        self.numbers.extend(names.into_iter().zip(values.map(Into::into)));
        self
    }

    pub fn activated_by(self, function: &'static str) -> Self {
        Self { activation: Some(function), ..self }
    }

    pub fn text(&self) -> String {
        let numbers = self.numbers.iter().map(|(name, value)| format!("#define {name} {value}\n"));
        let macros: String =
            numbers.chain(self.activation.map(|name| format!("#define ACTIVATION {name}\n"))).collect();
        let body = match self.shader {
            Shader::Product => shader!("common.glsl", "product.glsl", "activation.glsl", "product.comp"),
            Shader::AttentionSubgroup => shader!("common.glsl", "attention.glsl", "attention_subgroup.comp"),
            Shader::AttentionWorkgroup => shader!("common.glsl", "attention.glsl", "attention_workgroup.comp"),
        };
        [Dialect::Glsl(GlslLimits::NONE).prelude(), &macros, body].concat()
    }
}

//! A driver's own kernels, named by their source files and macros.

use std::fmt::{self, Write};
use std::hash::{Hash, Hasher};

use crate::Source;

/// Enough for any of the kernels that Abreast ships, so that a program allocates once.
const USUAL_MACROS: usize = 20;

/// Kernel source that macros specialise.
#[derive(Debug)]
pub struct Template {
    /// The entry point. No two of a driver's templates have the same.
    pub name: &'static str,
    /// Gives the complete text, from the lines that define the macros.
    pub text: fn(&str) -> String,
}

/// The value of a macro.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Macro {
    /// A number, or 0 or 1 for a flag.
    Number(usize),
    /// The name of a type or a function.
    Name(&'static str),
}

/// One specialisation of a [`Template`]. It is cheap to make and to look up, since its text is written only to compile it.
#[derive(Clone, Debug)]
pub struct Program {
    template: &'static Template,
    macros: Vec<(&'static str, Macro)>,
}

impl Program {
    /// The template with no macro defined.
    pub fn new(template: &'static Template) -> Self {
        Self { template, macros: Vec::with_capacity(USUAL_MACROS) }
    }

    /// Defines one more macro.
    #[must_use]
    pub fn define(mut self, name: &'static str, value: impl Into<Macro>) -> Self {
        self.macros.push((name, value.into()));
        self
    }

    /// Defines several macros.
    #[must_use]
    pub fn define_all<const COUNT: usize>(
        mut self,
        names: [&'static str; COUNT],
        values: [impl Into<Macro>; COUNT],
    ) -> Self {
        self.macros.extend(names.into_iter().zip(values.map(Into::into)));
        self
    }

    /// Its macros, in the order of their definitions.
    pub fn macros(&self) -> &[(&'static str, Macro)] {
        &self.macros
    }

    /// Writes its text.
    pub fn source(&self) -> Source {
        let mut definitions = String::new();
        for (name, value) in &self.macros {
            let _ = writeln!(definitions, "#define {name} {value}");
        }
        Source { name: self.template.name.into(), text: (self.template.text)(&definitions) }
    }
}

impl PartialEq for Program {
    fn eq(&self, other: &Self) -> bool {
        self.template.name == other.template.name && self.macros == other.macros
    }
}

impl Eq for Program {}

impl Hash for Program {
    /// The macros' names are left out, since they follow from the template.
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.template.name.hash(state);
        for (_, value) in &self.macros {
            match value {
                Macro::Number(number) => number.hash(state),
                Macro::Name(name) => name.hash(state),
            }
        }
    }
}

impl From<usize> for Macro {
    fn from(number: usize) -> Self {
        Self::Number(number)
    }
}

impl From<bool> for Macro {
    fn from(flag: bool) -> Self {
        Self::Number(flag.into())
    }
}

impl From<&'static str> for Macro {
    fn from(name: &'static str) -> Self {
        Self::Name(name)
    }
}

impl fmt::Display for Macro {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Number(number) => number.fmt(f),
            Self::Name(name) => name.fmt(f),
        }
    }
}

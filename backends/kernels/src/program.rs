//! The kernels that the tuner chooses among, named by their source files and macros.

use std::fmt::{self, Write};
use std::hash::{Hash, Hasher};
use std::sync::Arc;

use crate::Source;
use crate::compiler::Key;
use crate::variants::Variants;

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
#[derive(Clone)]
pub struct Program {
    origin: Origin,
    macros: Vec<(&'static str, Macro)>,
}

#[derive(Clone)]
enum Origin {
    Template(&'static Template),
    /// One of a portable kernel's variants, by number.
    Portable(Key, Arc<dyn Variants>, usize),
}

impl Program {
    pub(crate) fn portable(key: Key, variants: &Arc<dyn Variants>, variant: usize) -> Self {
        Self { origin: Origin::Portable(key, variants.clone(), variant), macros: Vec::new() }
    }

    pub(crate) fn is_portable(&self) -> bool {
        matches!(self.origin, Origin::Portable(..))
    }

    /// What tells its origin from the others.
    fn identity(&self) -> (&'static str, Option<(&Key, usize)>) {
        match &self.origin {
            Origin::Template(template) => (template.name, None),
            Origin::Portable(key, _, variant) => ("", Some((key, *variant))),
        }
    }

    /// The template with no macro defined.
    pub fn new(template: &'static Template) -> Self {
        Self { origin: Origin::Template(template), macros: Vec::with_capacity(USUAL_MACROS) }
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
        let template = match &self.origin {
            Origin::Template(template) => template,
            Origin::Portable(_, variants, variant) => return variants.source(*variant),
        };
        let mut definitions = String::new();
        for (name, value) in &self.macros {
            let _ = writeln!(definitions, "#define {name} {value}");
        }
        Source { name: template.name.into(), text: (template.text)(&definitions) }
    }
}

impl PartialEq for Program {
    fn eq(&self, other: &Self) -> bool {
        self.identity() == other.identity() && self.macros == other.macros
    }
}

impl Eq for Program {}

impl Hash for Program {
    /// The macros' names are left out, since they follow from the template.
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.identity().hash(state);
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

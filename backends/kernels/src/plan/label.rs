//! What a profile calls a step.

use abreast_graph::{Extent, Instance};

/// A step's name, and perhaps its sizes, as in `product 128x768x768`.
#[derive(Clone, Debug)]
pub struct Label {
    name: String,
    sizes: Option<[Extent; 3]>,
}

impl Label {
    /// A name that is followed by the sizes that the step has in each instance.
    pub fn sized(name: &str, sizes: [Extent; 3]) -> Self {
        Self { name: name.into(), sizes: Some(sizes) }
    }

    pub(crate) fn sizes_at(&self, instance: &Instance) -> Option<[usize; 3]> {
        self.sizes.map(|sizes| sizes.map(|size| instance.size(size)))
    }

    /// Its text, given what [`sizes_at`](Self::sizes_at) gave.
    pub(crate) fn text(&self, sizes: Option<[usize; 3]>) -> String {
        sizes.map_or_else(|| self.name.clone(), |[m, n, k]| format!("{} {m}x{n}x{k}", self.name))
    }
}

impl From<&str> for Label {
    fn from(name: &str) -> Self {
        Self { name: name.into(), sizes: None }
    }
}

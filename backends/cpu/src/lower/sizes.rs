//! Refusing shapes that the host could never hold.

use abreast_graph::{Extent, Graph, Instance};
use abreast_hal::Result;

use super::is_view;
use crate::memory::{Meter, Pages};

/// The bytes in a graph's largest fixed result, and each distinct formula for those in a symbolic one.
pub struct ResultSizes(Vec<Extent>);

impl ResultSizes {
    pub fn of(graph: &Graph) -> Self {
        let (mut sizes, mut largest_fixed) = (Vec::<Extent>::new(), Extent::ZERO);
        for node in graph.nodes().iter().filter(|node| !is_view(&node.op)) {
            let bytes = graph.symbolic_ty(node.output).bytes();
            if !bytes.is_symbolic() {
                largest_fixed = largest_fixed.max(bytes);
            } else if !sizes.iter().rev().any(|known| known.is_always(bytes)) {
                sizes.push(bytes);
            }
        }
        sizes.push(largest_fixed);
        Self(sizes)
    }

    /// Fails if a result can't be allocated. Kernels are planned only after this, since some make tables as long as an axis.
    pub fn check(&self, instance: &Instance, meter: &Meter) -> Result<()> {
        const SURELY_FITS: usize = 1 << 30;
        match self.0.iter().map(|&bytes| instance.size(bytes)).max() {
            Some(bytes) if bytes > SURELY_FITS => Pages::new(bytes, meter).map(drop),
            _ => Ok(()),
        }
    }
}

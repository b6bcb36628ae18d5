//! Portable kernels that the tuner may choose among. Each variant's text is written only if it is to be compiled.

use std::sync::Arc;

use abreast_graph::{Extent, Instance};

use crate::compiler::Key;
use crate::{Engine, Method, Problem, Program, Source};

/// A variant that is expected to take more than this many times as long as the best is not worth timing.
const SLOWEST_CANDIDATE: u128 = 2;

/// The extents from which a variant's launch is worked out. For a product they are its batch, rows, columns and depth.
pub(crate) type Sizes = [usize; 4];

/// One kernel in several forms, which take the same buffers and parameters. Any of them can run any size.
pub(crate) trait Variants: Send + Sync {
    fn count(&self) -> usize;

    fn source(&self, variant: usize) -> Source;

    /// Its expected time, in arbitrary units.
    fn cost(&self, variant: usize, sizes: Sizes) -> u128;

    /// Sets the parameters that depend on the variant, and gives the number of groups and the threads in each.
    fn launch(&self, variant: usize, sizes: Sizes, words: &mut [u32]) -> (usize, usize);
}

/// A kernel that has only one form. Its first size is its number of groups.
pub(crate) struct OnlyVariant {
    pub source: Source,
    pub group_size: usize,
}

impl Variants for OnlyVariant {
    fn count(&self) -> usize {
        1
    }

    fn source(&self, _: usize) -> Source {
        self.source.clone()
    }

    fn cost(&self, _: usize, _: Sizes) -> u128 {
        0
    }

    fn launch(&self, _: usize, [groups, ..]: Sizes, _: &mut [u32]) -> (usize, usize) {
        (groups, self.group_size)
    }
}

/// A launch of some [`Variants`], for every instance of a family.
pub(crate) struct PortableWork {
    pub variants: Arc<dyn Variants>,
    /// Of the first variant's source, which stands for them all.
    pub key: Key,
    pub words: Vec<Extent>,
    pub sizes: [Extent; 4],
}

impl PortableWork {
    pub fn new(variants: impl Variants + 'static, words: Vec<Extent>, sizes: [Extent; 4]) -> Self {
        Self { key: Key::of_source(&variants.source(0)), variants: Arc::new(variants), words, sizes }
    }

    pub fn at(self: &Arc<Self>, instance: &Instance) -> PortableLaunch {
        let words = self.words.iter().map(|&word| instance.value(word) as u32).collect();
        PortableLaunch { work: self.clone(), words, sizes: self.sizes.map(|size| instance.size(size)) }
    }
}

/// A [`PortableWork`] for one set of shapes.
pub(crate) struct PortableLaunch {
    work: Arc<PortableWork>,
    words: Box<[u32]>,
    sizes: Sizes,
}

impl PortableLaunch {
    /// For a product. Its columns and depth are part of its kind unless they vary between requests.
    pub fn problem(&self) -> Problem {
        let ([batch, rows, columns, depth], [.., symbolic_columns, symbolic_depth]) = (self.sizes, self.work.sizes);
        let kind = (self.work.key, symbolic_columns.constant(), symbolic_depth.constant());
        Problem::new(kind).sizes([(batch * rows, 32), (columns, 32), (depth, 32)]).work(self.sizes)
    }

    /// Every variant with its expected time, the quickest first.
    fn by_cost(&self) -> Vec<(u128, Method)> {
        let variants = &self.work.variants;
        let method = |variant| Method { engine: Engine::Portable, parameters: [variant as u8, 0, 0, 0] };
        let mut methods: Vec<_> =
            (0..variants.count()).map(|variant| (variants.cost(variant, self.sizes), method(variant))).collect();
        methods.sort_by_key(|&(cost, _)| cost);
        methods
    }

    /// All of them, the best guess first.
    pub fn methods(&self) -> Vec<Method> {
        self.by_cost().into_iter().map(|(_, method)| method).collect()
    }

    /// Those worth timing, the best guess first.
    pub fn candidates(&self) -> Vec<Method> {
        let methods = self.by_cost();
        let limit = methods.first().map_or(0, |&(least, _)| least * SLOWEST_CANDIDATE);
        methods.into_iter().take_while(|&(cost, _)| cost <= limit).map(|(_, method)| method).collect()
    }

    pub fn program(&self, method: Method) -> Option<Program> {
        let (PortableWork { variants, key, .. }, variant) = (&*self.work, usize::from(method.parameters[0]));
        (variant < variants.count()).then(|| Program::portable(*key, variants, variant))
    }

    /// The number of groups, the threads in each, and the parameters.
    pub fn launch(&self, method: Method) -> (usize, usize, Arc<[u32]>) {
        let mut words = self.words.to_vec();
        let (groups, group_size) = self.work.variants.launch(method.parameters[0].into(), self.sizes, &mut words);
        (groups, group_size, words.into())
    }
}

//! Device-neutral rewrites of a bound graph, and the pass that lowers its precision.
//!
//! A rewrite looks at one node and the nodes behind it, and may build another way to its result.
//! The old nodes go once nothing reads them, so a fusion can't lose an intermediate that escapes.
//! The new nodes inherit the names of the model's nodes from those that go.

mod activation;
mod attention;
mod causal;
mod channels;
mod comparison;
mod conv;
mod grouped_heads;
mod layout;
mod normalize;
mod packed_weights;
mod phase;
mod precision;
mod quantized;
mod ranges;
mod rotary;
mod rows;
mod site;

use std::collections::HashMap;
use std::sync::Arc;

pub use self::precision::{HalfPrecision, Narrowed, to_half_precision};
pub use self::site::Site;
use crate::builder::Builder;
use crate::constant::{Constant, ConstantId};
use crate::error::{Result, ensure};
use crate::graph::{Graph, Node, NodeId, Source, ValueId};
use crate::interrupt;
use crate::ops::Op;

/// Rewrites that never settle are stopped after this many passes.
const MAX_PASSES: usize = 12;

/// One way to simplify a graph. Any function of the right signature is one.
pub trait Rewrite: Send + Sync {
    /// Builds a value to take the place of the site's root, or returns `None` to leave it.
    fn apply(&self, site: &mut Site) -> Result<Option<ValueId>>;

    /// Whether it reads extents only as [`Extent`](crate::Extent)s, and never from a node's [`op`](Node::op). A session
    /// with any other rewrite plans each input shape by itself.
    fn keeps_symbols(&self) -> bool {
        false
    }

    /// Whether it makes [high-level](crate::Op::is_high_level) nodes from their parts. It is then left out once those
    /// that no device takes have been decomposed.
    fn makes_high_level_nodes(&self) -> bool {
        false
    }
}

struct Standard(fn(&mut Site) -> Result<Option<ValueId>>);

impl Rewrite for Standard {
    fn apply(&self, site: &mut Site) -> Result<Option<ValueId>> {
        self.0(site)
    }

    fn keeps_symbols(&self) -> bool {
        true
    }
}

/// A standard rewrite that makes high-level nodes.
struct HighLevel(fn(&mut Site) -> Result<Option<ValueId>>);

impl Rewrite for HighLevel {
    fn apply(&self, site: &mut Site) -> Result<Option<ValueId>> {
        self.0(site)
    }

    fn keeps_symbols(&self) -> bool {
        true
    }

    fn makes_high_level_nodes(&self) -> bool {
        true
    }
}

impl<F: Fn(&mut Site) -> Result<Option<ValueId>> + Send + Sync> Rewrite for F {
    fn apply(&self, site: &mut Site) -> Result<Option<ValueId>> {
        self(site)
    }
}

/// Abreast's own rewrites. An application may add to the list.
pub fn standard() -> Vec<Arc<dyn Rewrite>> {
    vec![
        Arc::new(Standard(layout::merge_reshapes)),
        Arc::new(Standard(layout::merge_transposes)),
        Arc::new(Standard(layout::take_part_of_concat)),
        Arc::new(Standard(layout::drop_neutral_operand)),
        Arc::new(Standard(comparison::decide)),
        Arc::new(Standard(phase::mend_real_bins)),
        Arc::new(Standard(attention::recognize)),
        Arc::new(Standard(grouped_heads::drop_repeats)),
        Arc::new(HighLevel(causal::recognize)),
        Arc::new(HighLevel(rotary::recognize)),
        Arc::new(HighLevel(packed_weights::keep_packed)),
        Arc::new(HighLevel(quantized::matmul_of_codes)),
        Arc::new(HighLevel(quantized::conv_of_codes)),
        Arc::new(HighLevel(quantized::scaled_integer_product)),
        Arc::new(Standard(quantized::fold_column_arithmetic)),
        Arc::new(Standard(quantized::drop_implied_clamp)),
        Arc::new(Standard(quantized::fold_into_product)),
        Arc::new(Standard(quantized::drop_round_trip)),
        Arc::new(Standard(layout::transpose_into_matmul)),
        Arc::new(Standard(channels::fold_arithmetic)),
        Arc::new(Standard(conv::fold_padding)),
        Arc::new(Standard(normalize::recognize)),
        Arc::new(Standard(normalize::fold_scale_and_bias)),
        Arc::new(Standard(normalize::keep_image_shape)),
        Arc::new(Standard(activation::recognize)),
        Arc::new(Standard(rows::select_early)),
    ]
}

/// Applies `rewrites` until none applies, and computes only once what the graph computes twice.
pub fn simplify(mut graph: Graph, rewrites: &[Arc<dyn Rewrite>]) -> Result<Graph> {
    for _ in 0..MAX_PASSES {
        let changed;
        (graph, changed) = Pass::run(graph, rewrites)?;
        if !changed {
            break;
        }
    }
    Ok(graph)
}

/// One walk over the nodes, in order. Values keep their ids.
struct Pass {
    builder: Builder,
    /// How often each value is read, by the nodes still to come too.
    uses: Vec<usize>,
    replaced_by: HashMap<ValueId, ValueId>,
    /// For each value, the nodes so far whose first computed operand it is.
    readers: Vec<Vec<NodeId>>,
    /// For a constant, the nodes so far that have no computed operand, and this one first.
    constant_readers: HashMap<ConstantId, Vec<NodeId>>,
}

impl Pass {
    fn run(graph: Graph, rewrites: &[Arc<dyn Rewrite>]) -> Result<(Graph, bool)> {
        let mut uses: Vec<usize> = graph.consumers.iter().map(Vec::len).collect();
        graph.outputs.iter().for_each(|output| uses[output.index()] += 1);
        let output_origins = graph.output_origins();
        let mut builder = Builder::like(&graph);
        (builder.values, builder.inputs) = (graph.values, graph.inputs);
        builder.nodes.reserve(graph.nodes.len() + graph.nodes.len() / 2);
        let mut pass =
            Self { builder, uses, replaced_by: HashMap::new(), readers: Vec::new(), constant_readers: HashMap::new() };
        let mut changed = false;
        for (position, mut node) in graph.nodes.into_iter().enumerate() {
            interrupt::check_at(position)?;
            node.inputs.iter_mut().for_each(|input| *input = pass.current(*input));
            let root = pass.builder.nodes.len();
            pass.builder.values[node.output.index()].renumber(root);
            pass.builder.set_origin(node.origin.clone());
            // The copy that makes an output distinct would only be made again.
            let is_copy = node.op.is_identity_when_type_is_kept()
                && pass.builder.symbolic_ty(node.inputs[0]).is_always(pass.builder.symbolic_ty(node.output));
            pass.builder.nodes.push(node);
            if !is_copy {
                changed |= pass.visit(root, rewrites).map_err(|error| error.at(&pass.builder.nodes[root]))?;
            }
        }
        let outputs: Vec<_> = graph.outputs.iter().map(|&output| pass.current(output)).collect();
        Ok((pass.builder.finish(&outputs)?.with_output_origins(output_origins), changed))
    }

    fn current(&self, value: ValueId) -> ValueId {
        self.replaced_by.get(&value).copied().unwrap_or(value)
    }

    fn visit(&mut self, root: NodeId, rewrites: &[Arc<dyn Rewrite>]) -> Result<bool> {
        let old = self.builder.nodes[root].output;
        let mut replacement = self.earlier_twin(root);
        for rewrite in rewrites {
            if replacement.is_some() {
                break;
            }
            self.builder.nodes.truncate(root + 1);
            replacement = rewrite.apply(&mut Site::new(&mut self.builder, &self.uses, root))?.filter(|&new| new != old);
        }
        let Some(new) = replacement else {
            self.builder.nodes.truncate(root + 1);
            return Ok(false);
        };
        let (was, is) = (self.builder.symbolic_ty(old), self.builder.symbolic_ty(new));
        ensure!(was == is, "a rewrite turned {was} into {is}");
        self.replace(root, new);
        Ok(true)
    }

    /// The result of an earlier, live node that does the same as `root`.
    fn earlier_twin(&mut self, root: NodeId) -> Option<ValueId> {
        let (builder, node) = (&self.builder, &self.builder.nodes[root]);
        let id = |value: ValueId| builder.as_constant(value).map(Constant::id);
        let same_operand = |(&a, &b): (&ValueId, &ValueId)| a == b || (id(a).is_some() && id(a) == id(b));
        let is_twin = |other: &&Node| {
            other.op == node.op
                && other.origin.pin == node.origin.pin
                && self.uses[other.output.index()] > 0
                && other.inputs.len() == node.inputs.len()
                && other.inputs.iter().zip(&node.inputs).all(same_operand)
                && other.symbolic == node.symbolic
        };
        self.readers.resize(builder.values.len(), Vec::new());
        let readers = match node.inputs.iter().find(|&&input| builder.as_constant(input).is_none()) {
            Some(computed) => &mut self.readers[computed.index()],
            None => self.constant_readers.entry(id(node.inputs[0])?).or_default(),
        };
        // Only the latest few, so that a tensor with thousands of readers costs no more than any other.
        let twin = readers.iter().rev().take(32).map(|&other| &builder.nodes[other]).find(is_twin);
        if twin.is_none() {
            readers.push(root);
        }
        twin.map(|twin| twin.output)
    }

    fn replace(&mut self, root: NodeId, new: ValueId) {
        let old = self.builder.nodes[root].output;
        self.replaced_by.insert(old, new);
        self.uses.resize(self.builder.values.len(), 0);
        self.uses[new.index()] += std::mem::take(&mut self.uses[old.index()]);
        for node in self.builder.nodes[root + 1..].iter().rev() {
            if self.uses[node.output.index()] > 0 {
                node.inputs.iter().for_each(|input| self.uses[input.index()] += 1);
            }
        }
        let mut gone = self.release(root);
        gone.sort_unstable();
        if let Some(earlier) = self.builder.producer(new).filter(|&earlier| earlier < root) {
            return self.inherit(earlier, &gone, true);
        }
        // A rewrite that builds an old node again gives the copy that node's origin, which then needs no heir.
        let nodes = &self.builder.nodes;
        let has_same_sources = |a: NodeId, b: NodeId| Arc::ptr_eq(&nodes[a].origin.sources, &nodes[b].origin.sources);
        let (heirs, copies): (Vec<_>, Vec<_>) = (root + 1..nodes.len()).partition(|&node| has_same_sources(node, root));
        gone.retain(|&old| !copies.iter().any(|&copy| has_same_sources(copy, old)));
        for heir in heirs {
            self.inherit(heir, &gone, false);
        }
    }

    /// Forgets a node that nothing reads, and whatever only it read. Returns them all.
    fn release(&mut self, root: NodeId) -> Vec<NodeId> {
        let (mut gone, mut next) = (vec![root], 0);
        while let Some(&node) = gone.get(next) {
            for &input in &self.builder.nodes[node].inputs {
                self.uses[input.index()] -= 1;
                if self.uses[input.index()] == 0 {
                    gone.extend(self.builder.producer(input));
                }
            }
            next += 1;
        }
        gone
    }

    /// Gives `heir` the sources of the nodes that are gone, with those of its own operator first.
    fn inherit(&mut self, heir: NodeId, gone: &[NodeId], keeps_own: bool) {
        let nodes = &self.builder.nodes;
        let pin = nodes[heir].origin.pin;
        let mut donors: Vec<NodeId> = keeps_own.then_some(heir).into_iter().chain(gone.iter().copied()).collect();
        donors.retain(|&donor| nodes[donor].origin.pin == pin);
        donors.sort_by_key(|&donor| kind(&nodes[donor].op) != kind(&nodes[heir].op));
        let mut sources: Vec<Arc<Source>> = Vec::new();
        for source in donors.iter().flat_map(|&donor| nodes[donor].origin.sources.iter()) {
            if !sources.iter().any(|known| Arc::ptr_eq(known, source)) {
                sources.push(source.clone());
            }
        }
        self.builder.nodes[heir].origin.sources = sources.into();
    }
}

/// An operator's name, with one name for a product of floats and for the same product of codes.
fn kind(op: &Op) -> &'static str {
    match op {
        Op::ConvInteger(_) | Op::QuantizedConv(_) => "Conv",
        Op::MatMulInteger(_) | Op::QuantizedMatMul(_) => "MatMul",
        _ => op.name(),
    }
}

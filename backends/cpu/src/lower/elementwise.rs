//! Gathering elementwise nodes into expressions.

use abreast_graph::ops::Cast;
use abreast_graph::{DataType, Extent, Graph, Instance, Node, NodeId, Op, Strided, ValueId};

use super::Lowering;
use super::view::{View, fills, row_major};
use crate::kernels::activation::Activation;
use crate::kernels::computed_as;
use crate::kernels::elementwise::function::Function;
use crate::kernels::elementwise::{Elementwise, MAX_TERMS, Source, Term};

/// From this size on, transposing an operand first beats reading it across its rows.
const TRANSPOSE_ELEMENTS: usize = 4096;

/// One node as functions of its operands. The first takes the operands; each other, the one before.
struct Formula {
    operands: Vec<ValueId>,
    functions: Vec<(Function, DataType)>,
}

impl Formula {
    /// The most terms that the node adds to an expression, if its operands must be widened.
    fn terms(&self, graph: &Graph) -> usize {
        let is_half = |value: &&ValueId| computed_as(graph.dtype(**value)) != graph.dtype(**value);
        self.functions.len() + self.operands.len() + self.operands.iter().filter(is_half).count()
    }
}

/// The node as a function of one operand, if any other is a single constant.
pub fn as_activation(graph: &Graph, node: &Node) -> Option<(Activation, ValueId)> {
    if computed_as(graph.dtype(node.output)) != DataType::F32 {
        return None;
    }
    match (&node.op, &node.inputs[..]) {
        (Op::Unary(op), &[x]) => Some((Activation::of(*op)?, x)),
        (Op::Binary(op), &[a, b]) => [(a, b, false), (b, a, true)].into_iter().find_map(|(x, number, number_first)| {
            let number = graph.constant(number)?.scalar()?;
            Some((Activation::with_number(*op, number as f32, number_first)?, x))
        }),
        _ => None,
    }
}

fn formula(graph: &Graph, node: &Node) -> Option<Formula> {
    let from = computed_as(graph.dtype(*node.inputs.first()?));
    let dtype = graph.dtype(node.output);
    let to = computed_as(dtype);
    let mut operands = node.inputs.clone();
    let first = match (as_activation(graph, node), &node.op) {
        (Some((activation, x)), _) => {
            operands = vec![x];
            Function::Vector(activation)
        }
        (_, Op::Unary(op)) => Function::unary(*op, from)?,
        (_, Op::Binary(op)) => Function::binary(*op, from)?,
        (_, Op::Where(_)) => Function::select(to.size()),
        (_, Op::Cast(Cast { saturate: true, .. })) if from == DataType::F32 && to != dtype => Function::saturate(dtype),
        (_, Op::Cast(_)) => Function::cast(from, to)?,
        _ => return None,
    };
    let mut functions = vec![(first, to)];
    // Rounding each half-precision result keeps comparisons, overflow and casts as the model means them.
    if to != dtype {
        functions.extend([(Function::narrow(dtype), dtype), (Function::widen(dtype), to)]);
    }
    Some(Formula { operands, functions })
}

/// For each node, whether it is only read within one later expression of its own shape.
pub fn deferred_nodes(graph: &Graph) -> Vec<bool> {
    let count = graph.nodes().len();
    let mut roots: Vec<Option<NodeId>> = vec![None; count];
    let mut terms = vec![0; count];
    for (id, node) in graph.nodes().iter().enumerate().rev() {
        let Some(formula) = formula(graph, node) else { continue };
        let mut readers = graph.consumers(node.output).iter().map(|&consumer| roots[consumer]);
        let joined = readers.next().flatten().filter(|&root| {
            let fits = terms[root] + formula.terms(graph) <= MAX_TERMS;
            let same_shape = fills(graph.dims(node.output), graph.dims(graph[root].output));
            fits && same_shape && !graph.is_output(node.output) && readers.all(|other| other == Some(root))
        });
        let root = joined.unwrap_or(id);
        roots[id] = Some(root);
        terms[root] += formula.terms(graph);
    }
    roots.into_iter().enumerate().map(|(id, root)| root.is_some_and(|root| root != id)).collect()
}

/// An expression whose order in memory is still open.
#[derive(Default)]
struct Draft {
    terms: Vec<(DataType, Part)>,
    /// The term that each value is.
    known: Vec<(ValueId, usize)>,
}

enum Part {
    Operand(View),
    Function(Function, [usize; 3]),
}

impl Draft {
    fn push(&mut self, dtype: DataType, part: Part) -> usize {
        self.terms.push((dtype, part));
        self.terms.len() - 1
    }
}

impl Lowering<'_> {
    /// Computes a node together with the deferred nodes that it reads.
    pub fn expression(&mut self, node: &Node) -> Option<View> {
        let mut draft = Draft::default();
        self.draft_node(&mut draft, node)?;
        let shape = self.graph.dims(node.output);
        let full = draft.terms.iter().filter_map(|(_, part)| match part {
            Part::Operand(view) if fills(view.shape(), shape) && !view.repeats() => Some(view.order()),
            _ => None,
        });
        // Any order but the plain one was some kernel's choice, and so probably suits the next too.
        let order = full.max().unwrap_or_else(|| row_major(shape.len()));
        Some(self.evaluate(draft, shape, &order))
    }

    /// One function of one view, dense in `order`.
    pub fn convert(&mut self, view: &View, function: Function, dtype: DataType, order: &[usize]) -> View {
        let mut draft = Draft::default();
        let operand = draft.push(view.dtype, Part::Operand(view.clone()));
        draft.push(dtype, Part::Function(function, [operand; 3]));
        self.evaluate(draft, view.shape(), order)
    }

    fn draft_node(&mut self, draft: &mut Draft, node: &Node) -> Option<usize> {
        let formula = formula(self.graph, node)?;
        let mut operands = [0; 3];
        for (term, &value) in operands.iter_mut().zip(&formula.operands) {
            *term = self.draft_value(draft, value)?;
        }
        for (function, dtype) in formula.functions {
            operands = [draft.push(dtype, Part::Function(function, operands)); 3];
        }
        Some(operands[0])
    }

    fn draft_value(&mut self, draft: &mut Draft, value: ValueId) -> Option<usize> {
        if let Some(&(_, term)) = draft.known.iter().find(|(known, _)| *known == value) {
            return Some(term);
        }
        let graph = self.graph;
        let term = match graph.producer(value) {
            Some(producer) if self.views[value.index()].is_none() => {
                self.working_for.push(producer);
                self.draft_node(draft, &graph[producer])?
            }
            _ => {
                let view = self.stored(value);
                let dtype = view.dtype;
                let operand = draft.push(dtype, Part::Operand(view));
                match computed_as(dtype) {
                    wide if wide == dtype => operand,
                    wide => draft.push(wide, Part::Function(Function::widen(dtype), [operand; 3])),
                }
            }
        };
        draft.known.push((value, term));
        Some(term)
    }

    fn evaluate(&mut self, draft: Draft, shape: &[Extent], order: &[usize]) -> View {
        let dtype = draft.terms.last().map_or(DataType::F32, |(dtype, _)| *dtype);
        let result = self.allocate(dtype, shape, order);
        if shape.contains(&Extent::ZERO) {
            return result;
        }
        let (mut terms, elements) = (Vec::with_capacity(draft.terms.len()), result.layout.elements());
        for (dtype, part) in draft.terms {
            let source = match part {
                Part::Function(function, operands) => Source::Function(function, operands),
                Part::Operand(view) => {
                    let mut view = view.with(view.layout.broadcast_to(shape));
                    let mut layout = view.layout.transposed(order).coalesced();
                    let is_across = layout.strides.last().is_some_and(|&step| Instance::example().signed(step) > 1);
                    let is_large = elements.constant().is_none_or(|elements| elements >= TRANSPOSE_ELEMENTS);
                    if is_across && is_large && !view.repeats() {
                        view = self.arranged(view, order);
                        layout = Strided::dense(&[elements]);
                    }
                    Source::Operand(self.place(&view), layout)
                }
            };
            terms.push(Term { size: dtype.size(), source });
        }
        let (machine, output) = (self.machine, self.place(&result));
        self.emit(move |instance| {
            let terms = terms.iter().map(|term| term.at(instance)).collect();
            Elementwise::new(machine, terms, output, instance.size(elements))
        });
        result
    }
}

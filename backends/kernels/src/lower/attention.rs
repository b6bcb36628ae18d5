//! Attention, on views of the projections and the caches around it.

use abreast_graph::ops::{AttentionOperands, Binary, MaskedAttention};
use abreast_graph::{DataType, Extent, NodeId, Op, ValueId};
use abreast_hal::Result;

use super::cache::PendingAppend;
use super::handover::{Handover, offer};
use super::support::size_fits;
use super::{Lowering, Value};
use crate::expr::{Address, Expr};
use crate::extents::Number;
use crate::kernels::Append;
use crate::plan::Plan;
use crate::view::row_major;
use crate::{Attention, Decode, Task, View, kernels};

/// Drivers' own kernels read heads in vectors of this size.
const VECTOR_BYTES: usize = 16;

/// With fewer scores than this, the launches that pad the heads take longer than they save.
const MANY_SCORES: usize = 1 << 19;

/// With fewer queries or keys than this, copying the others costs about as much as attending to them.
const MANY_TOKENS: usize = 32;

/// With no more queries than this, a tile of them would be mostly empty, so groups divide the keys instead.
const FEW_QUERIES: usize = 4;

/// With fewer keys than this, dividing them is not worth a second launch.
const MANY_KEYS: usize = 128;

/// With fewer queries or keys than this, a mask seldom hides a whole tile.
const LONG_SEQUENCE: usize = 256;

/// Offsets and windows are held within this, so that no sum overflows. It is far beyond any number of keys.
const FARTHEST: i64 = 1 << 60;

/// All that the ranges of keys depend on. A model's layers have the same, or a few.
#[derive(PartialEq, Eq, Hash)]
pub(super) struct RangesKey {
    offsets_and_lengths: [Option<ValueId>; 2],
    window: [Option<i64>; 2],
    queries_and_keys: [Number; 2],
}

impl Lowering<'_> {
    pub(super) fn attention(&mut self, id: NodeId, op: &MaskedAttention) -> Result<Value> {
        let node = &self.graph[id];
        let operands = op.operands(node.inputs.iter().copied())?;
        let (q, k, v) = (self.queries(operands.qkv[0])?, self.heads(operands.qkv[1])?, self.heads(operands.qkv[2])?);
        let scores = [q.shape[0], q.shape[2], q.shape[1], k.shape[1]];
        let mut spread = |operand: Option<ValueId>, shape: &[Extent]| -> Result<_> {
            let view = operand.map(|operand| self.view(operand)).transpose()?;
            Ok(view.map(|view| self.plan.forward(&view).broadcast_to(shape)))
        };
        let (mask, sinks) = (spread(operands.mask, &scores)?, spread(operands.sinks, &scores[1..2])?);
        let ranges = self.ranges(op, &operands, [scores[2], scores[3]])?;
        let ranges = ranges.or_else(|| self.unmasked_ranges(mask.as_ref()?));
        let ty = self.graph.symbolic_ty(node.output);
        let task = Attention {
            ranges: ranges.map(|ranges| ranges.broadcast_to(&[scores[0], scores[2], 2.into()])),
            output: q.as_row_major(&ty.shape),
            output_codes: None,
            scale: op.attention.scale,
            soft_cap: op.soft_cap,
            zero_nan_rows: op.attention.zero_nan_rows,
            q,
            k,
            v,
            mask,
            sinks,
        };
        let pending = self.pending_appends.remove(&id).unwrap_or_default();
        self.plan.count_in(pending.iter().flat_map(|pending| pending.nodes.clone()));
        let step = self.decoding_step(operands.qkv[0], &task, &pending)?;
        let appends = pending.into_iter().map(|PendingAppend { append, .. }| append).collect();
        let attending = Attending { task, appends, step };
        Ok(Value::produced(ty.dtype, &ty.shape, &row_major(4), move |plan, epilogue, output| {
            attending.emit(plan, epilogue, output)
        }))
    }

    /// A rotary embedding is left to the kernel that reads the queries, if that can evaluate it.
    fn queries(&mut self, id: ValueId) -> Result<View> {
        match self.graph.producer(id).map(|producer| &self.graph[producer].op) {
            Some(Op::RotaryEmbedding(_)) => self.expr(id).map(|rotated| self.plan.defer(&rotated, &row_major(4))),
            _ => self.heads(id),
        }
    }

    /// A view whose features are contiguous.
    pub(super) fn heads(&mut self, id: ValueId) -> Result<View> {
        let view = self.view(id)?;
        Ok(self.plan.rows(&view, &view.shape))
    }

    /// The keys that a mask leaves to each query, if they are likely to repay the launch that finds them. They are found once
    /// for all the heads, and for all the layers that share the mask.
    fn unmasked_ranges(&mut self, mask: &View) -> Option<View> {
        let is_shared = !mask.shape[1].is_always(1) && mask.strides[1].is_always(0) && !mask.strides[3].is_always(0);
        if !is_shared || !mask.shape[2].min(mask.shape[3]).likely_reaches(LONG_SEQUENCE) {
            return None;
        }
        let find = || kernels::unmasked_ranges(&mut self.plan, &Expr::load(mask).selected(1, Extent::ZERO).compacted());
        Some(self.unmasked_ranges.entry(mask.clone()).or_insert_with(find).clone())
    }

    /// See [`Attention::ranges`]. Its first axis may be 1.
    fn ranges(
        &mut self,
        op: &MaskedAttention,
        &AttentionOperands { offsets, key_lengths, .. }: &AttentionOperands<ValueId>,
        [queries, keys]: [Extent; 2],
    ) -> Result<Option<View>> {
        let key = RangesKey {
            offsets_and_lengths: [offsets, key_lengths],
            window: [op.before, op.after],
            queries_and_keys: [queries, keys].map(Number),
        };
        if offsets.or(key_lengths).is_none() || self.ranges.contains_key(&key) {
            return Ok(self.ranges.get(&key).cloned());
        }
        let number = |value: i64| Expr::integer(DataType::I64, value.clamp(-FARTHEST, FARTHEST).into());
        let within = |x: &Expr, least: &Expr, most: &Expr| x.binary(Binary::Max, least).binary(Binary::Min, most);
        let (zero, all) = (number(0), Expr::extent(DataType::I64, keys));
        let (mut first, mut end) = (zero.clone(), all.clone());
        if let Some(offsets) = offsets {
            let offsets = within(&self.expr(offsets)?, &number(-FARTHEST), &number(FARTHEST)).followed_by(1);
            let query = Expr::position(&[queries], Address::along(0, 1, Extent::ZERO)).cast(DataType::I64);
            let own = offsets.binary(Binary::Add, &query);
            first = op.before.map_or(first, |before| own.binary(Binary::Sub, &number(before)));
            end = op.after.map_or(end, |after| own.binary(Binary::Add, &number(after.saturating_add(1))));
        }
        if let Some(lengths) = key_lengths {
            end = end.binary(Binary::Min, &self.expr(lengths)?.followed_by(1));
        }
        let items = [offsets, key_lengths].into_iter().flatten().map(|given| self.graph.dims(given)[0]);
        let shape = [items.fold(Extent::ONE, |most, items| if items.is_always(1) { most } else { items }), queries];
        let bound = |x: &Expr| within(x, &zero, &all).cast(DataType::I32).broadcast_to(&shape).followed_by(1);
        let both = Expr::concat(&[bound(&first), bound(&end)], 2);
        let view = self.plan.scratch(DataType::I32, &both.shape, &row_major(3));
        kernels::map(&mut self.plan, &both, &view);
        self.ranges.insert(key, view.clone());
        Ok(Some(view))
    }
}

/// Attention whose epilogue and output are still to be settled.
struct Attending {
    task: Attention,
    /// What must be written to its keys and values first.
    appends: Vec<Append>,
    /// All of that as one task, if it is a step of decoding.
    step: Option<Decode>,
}

impl Attending {
    fn emit(&self, plan: &mut Plan, epilogue: &Expr, output: &View) -> Result<()> {
        let handover = Handover { epilogue, output, order: &row_major(4), bias_axis: None };
        let offer_decode = |plan: &mut Plan, decode: &Decode| {
            handover.offer(plan, |_, _, output| {
                let attention = Attention { output, ..decode.attention.clone() };
                Task::Decode(Box::new(Decode { attention, ..decode.clone() }))
            })
        };
        if let Some(step) = &self.step
            && offer_decode(plan, step)?
        {
            return Ok(());
        }
        kernels::append(plan, &self.appends);

        let whole = Attention { output: output.clone(), ..self.task.clone() };
        // An encoder has no more keys than queries, so one plan serves all its lengths.
        let (queries, keys) = (whole.q.shape[1], whole.k.shape[1]);
        if !plan.target.cpu && !queries.is_always(keys) && !queries.likely_reaches(FEW_QUERIES + 1) {
            if offer_decode(plan, &Decode { attention: whole.clone(), new_token: None })? {
                return Ok(());
            }
            if keys.likely_reaches(MANY_KEYS) && kernels::attention_by_splits(plan, &whole, epilogue) {
                return Ok(());
            }
        }
        if let Some(codes) = epilogue.as_quantized_argument()
            && plan.offer(&Task::Attention(Attention { output_codes: Some(codes), ..whole.clone() }))?
        {
            return Ok(());
        }
        if !handover.offer(plan, |_, _, output| Task::Attention(Attention { output, ..whole.clone() }))?
            && !offer_padded(plan, &whole, epilogue)?
        {
            kernels::attention(plan, &whole, epilogue);
        }
        Ok(())
    }
}

/// Whether the driver took the task once zeros made whole vectors of its heads, which changes no score.
fn offer_padded(plan: &mut Plan, task: &Attention, epilogue: &Expr) -> Result<bool> {
    let (dtype, order) = (task.q.dtype, row_major(4));
    let missing = |view: &View| view.shape[3].next_multiple_of(VECTOR_BYTES / dtype.size()) - view.shape[3];
    let (queries, keys) = (task.q.shape[1], task.k.shape[1]);
    let scores = task.q.elements() / task.q.shape[3] * keys;
    let pays = || scores.likely_reaches(MANY_SCORES) && queries.min(keys).likely_reaches(MANY_TOKENS);
    if missing(&task.q) + missing(&task.v) == 0 || !pays() {
        return Ok(false);
    }
    let none = Extent::ZERO;
    let [q, k, v] = [&task.q, &task.k, &task.v]
        .map(|view| plan.arrange_padded(view, &order, &[none; 4], &[none, none, none, missing(view)]));
    let output = plan.scratch(dtype, &[&q.shape[..3], &v.shape[3..]].concat(), &order);
    if ![&q, &k, &v, &output].iter().all(|view| size_fits(&plan.target, dtype, view.elements())) {
        return Ok(false);
    }
    let result = Expr::load(&output.narrowed(3, none, task.v.shape[3]));
    let taken = offer(plan, dtype, Some(Task::Attention(Attention { q, k, v, output, ..task.clone() })))?;
    if taken {
        kernels::map(plan, &epilogue.after(&result), &task.output);
    }
    Ok(taken)
}

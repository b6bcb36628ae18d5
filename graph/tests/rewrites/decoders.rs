//! What exporters write for a decoder, and the selection of its last position.

use abreast_graph::ops::{Blocks, CacheAppend, Gather, MaskedAttention, Scheme};
use abreast_graph::rewrite::HalfPrecision;
use abreast_graph::{Magnitudes, SymbolicType};

use super::*;

/// The end of a decoder: a residual sum, a gated MLP and an output head. Gives the logits and the MLP's hidden values.
fn last_layer(b: &mut Builder, batch: Extent, tokens: Extent) -> Result<[ValueId; 2]> {
    let layer = |b: &mut Builder, name: &str, x: ValueId, shape: [usize; 2]| {
        named(b, name);
        let matrix = weights(b, &shape);
        let matrix = b.scaled(matrix, 0.2)?;
        b.matmul(x, matrix, false, false)
    };
    let x = b.input(SymbolicType::new(DataType::F32, &[batch, tokens, 6.into()]))?;
    let normal = b.add(LayerNorm { axis: 2, epsilon: 1e-5, rms: true }, &[x])?;
    let both = layer(b, "up", normal, [6, 8])?;
    let halves = [b.narrow(both, 2, 0, 4)?, b.narrow(both, 2, 4, 4)?];
    let hidden = b.add(Binary::Mul, &halves)?;
    let rows = b.reshape_to(hidden, &[batch * tokens, 4.into()])?;
    let down = layer(b, "down", rows, [4, 6])?;
    let operands = [x, b.reshape_to(down, &b.dims(x))?];
    let sum = b.add(Binary::Add, &operands)?;
    Ok([layer(b, "head", sum, [6, 11])?, hidden])
}

/// Each product's name, and how many rows it computes.
fn rows_of_products(graph: &Graph) -> Vec<(&str, usize)> {
    let products = graph.nodes().iter().filter(|node| matches!(node.op, Op::MatMul(_)));
    let rows = |ty: &TensorType| ty.elements() / ty.shape[ty.rank() - 1];
    products.map(|node| (node.name(), rows(graph.ty(node.output)))).collect()
}

#[test]
fn only_the_rows_that_are_selected_are_computed() {
    let last_position = |keeps_hidden: bool| {
        let build = || {
            let graph = built(|b| {
                let tokens = Extent::symbol(5);
                let [logits, hidden] = last_layer(b, Extent::ONE, tokens)?;
                named(b, "last");
                Ok([b.select(logits, 1, tokens - 1)?].into_iter().chain(keeps_hidden.then_some(hidden)).collect())
            });
            rewrite::simplify(graph, &rewrite::standard())
        };
        Graph::traced(&Family::default(), build).unwrap().at(&[9]).unwrap()
    };
    assert_eq!(rows_of_products(&last_position(false)), [("up", 1), ("down", 1), ("head", 1)]);
    assert_eq!(rows_of_products(&last_position(true)), [("up", 9), ("down", 1), ("head", 1)]);

    let each_items_own = built(|b| {
        let [logits, _] = last_layer(b, 2.into(), 5.into())?;
        named(b, "last");
        let operands = [b.reshape(logits, &[10, 11])?, b.constant(Tensor::vector(vec![3i64, -1]))];
        Ok(vec![b.add(Gather { axis: 0 }, &operands)?])
    });
    assert_eq!(rows_of_products(&simplified(&each_items_own)), [("up", 2), ("down", 2), ("head", 2)]);
}

#[test]
fn a_selection_stays_behind_what_mixes_its_rows() {
    for (softmax_axis, slice_axis, rows) in [(2, 1, 2), (1, 1, 5), (1, 2, 5)] {
        let graph = built(|b| {
            let [logits, _] = last_layer(b, Extent::ONE, 5.into())?;
            let mixed = b.add(Softmax { axis: softmax_axis, log: false }, &[logits])?;
            Ok(vec![b.narrow(mixed, slice_axis, 1, 2)?])
        });
        assert_eq!(rows_of_products(&simplified(&graph))[2], ("head", rows));
    }
}

#[test]
fn lower_precision_keeps_a_cache_in_place_and_tied_tables_one() {
    let graph = built(|b| {
        let (table, ids) = (weights(b, &[40, 8]), b.input(TensorType::new(DataType::I64, [1, 1]))?);
        let x = b.add(Gather { axis: 0 }, &[table, ids])?;
        let operands = [input(b, &[1, 1, 6, 8])?, b.reshape(x, &[1, 1, 1, 8])?, b.full(DataType::I64, &[1], 2.0)?];
        let cache = b.add(CacheAppend { axis: 2, wraps: false }, &operands)?;
        let keys = b.transpose(cache, &[0, 2, 1, 3])?;
        let attended = b.add(Attention { scale: 0.1, zero_nan_rows: false }, &[operands[1], keys, keys])?;
        let head = b.transpose(table, &[1, 0])?;
        Ok(vec![cache, b.matmul(attended, head, false, false)?])
    });
    for dtype in [DataType::F16, DataType::BF16] {
        let half = HalfPrecision::of(&graph, dtype, &Magnitudes::default()).unwrap().graph;
        assert_eq!(half.aliased_input(0), Some(1));
        let mut casts = half.nodes().iter().filter(|node| matches!(node.op, Op::Cast(_)));
        assert!(casts.all(|cast| half.ty(cast.output).shape != [1, 6, 1, 8]), "{half}");
        let table_of = |op: &str, operand: usize| {
            let node = half.nodes().iter().find(|node| node.op.name() == op).unwrap();
            let mut table = half.constant(node.inputs[operand]).unwrap();
            while let Some((Op::Reshape(_) | Op::Transpose(_), [source])) = table.recipe() {
                table = source;
            }
            (table.id(), table.ty().dtype)
        };
        assert_eq!(table_of("MatMul", 1), (table_of("Gather", 0).0, dtype));
    }
}

/// `x [B, H, S, D]` turned as `transformers` spells it. The tables' halves are equal if `second` is the first.
fn spelled_rotary(b: &mut Builder, x: ValueId, first: ValueId, second: ValueId) -> Result<ValueId> {
    let angles = b.concat(&[first, second], 2)?;
    let mut table = |function| {
        let values = b.add(function, &[angles])?;
        let values = b.scaled(values, 1.2)?;
        b.unsqueeze(values, 1)
    };
    let (cosines, sines) = (table(Unary::Cos)?, table(Unary::Sin)?);
    let (low, high) = (b.narrow(x, 3, 0, 3)?, b.narrow(x, 3, 3, 3)?);
    let halves = [b.add(Unary::Neg, &[high])?, low];
    let turned = b.concat(&halves, 3)?;
    let terms = [b.add(Binary::Mul, &[x, cosines])?, b.add(Binary::Mul, &[turned, sines])?];
    b.add(Binary::Add, &terms)
}

#[test]
fn a_rotation_needs_tables_whose_halves_are_equal() {
    for (tokens, is_doubled) in [(5, true), (1, true), (5, false)] {
        let graph = built(|b| {
            let (x, angles) = (input(b, &[2, 4, tokens, 6])?, input(b, &[1, tokens, 3])?);
            let second = if is_doubled { angles } else { b.add(Unary::Neg, &[angles])? };
            Ok(vec![spelled_rotary(b, x, angles, second)?])
        });
        assert_eq!(operators(&simplified(&graph)).contains(&"RotaryEmbedding"), is_doubled);
    }
}

#[test]
fn heads_that_are_repeated_in_a_row_are_read_once() {
    // With the repeats outside the heads, query head `h` reads head `h % 2`, which is not how heads are grouped.
    for (groups, keys, repeat_axis, expected) in [(2, 7, 2, 2), (2, 1, 2, 2), (1, 7, 2, 1), (2, 7, 1, 6)] {
        let graph = built(|b| {
            let mut operands = vec![input(b, &[2, 3, 6, 4])?];
            for _ in 0..2 {
                let cache = input(b, &[2, groups, keys, 4])?;
                let single = b.unsqueeze(cache, repeat_axis)?;
                let mut shape = b.shape(single);
                shape[repeat_axis] = 6 / groups;
                let repeated = b.expand(single, &shape)?;
                let by_head = b.reshape(repeated, &[2, 6, keys, 4])?;
                operands.push(b.transpose(by_head, &[0, 2, 1, 3])?);
            }
            Ok(vec![b.add(Attention { scale: 0.5, zero_nan_rows: false }, &operands)?])
        });
        let simple = simplified(&graph);
        assert_eq!(simple.ty(simple.nodes().last().unwrap().inputs[1]).shape[2], expected, "{simple}");
    }
}

type Condition = fn(&mut Builder, [ValueId; 3]) -> Result<ValueId>;

/// Attention whose mask has `fill` where a condition fails. That is given the positions of the queries and of the keys,
/// and flags for padding. Gives the graph before and after simplifying, for other extents than it was traced with.
fn masked_by(condition: Condition, fill: f64, tokens: usize, is_symbolic: bool) -> [Graph; 2] {
    let build = || {
        built(|b| {
            let extent = |size: usize| if is_symbolic && size > 1 { Extent::symbol(size as i64) } else { size.into() };
            let (past, tokens) = (extent(70), extent(tokens));
            let mut by_token =
                |count| b.input(SymbolicType::new(DataType::F32, &[2.into(), count, 1.into(), 4.into()]));
            let qkv = [by_token(tokens)?, by_token(past + tokens)?, by_token(past + tokens)?];
            let flags = b.input(SymbolicType::new(DataType::F32, &[2.into(), 1.into(), 1.into(), past + tokens]))?;
            let queries = b.counting(past, tokens)?;
            let positions = [b.along(queries, 0, 2)?, b.iota(past + tokens, 0, 1)?];
            let is_token = b.with_scalar(Binary::Greater, flags, 0.0)?;
            let (allowed, zero) =
                (condition(b, [positions[0], positions[1], is_token])?, b.scalar(DataType::F32, 0.0)?);
            let mask = b.keep_where(allowed, zero, fill)?;
            let mask = b.expand_to(mask, &[2.into(), 1.into(), tokens, past + tokens])?;
            Ok(vec![b.add(Attention { scale: 0.5, zero_nan_rows: true }, &[&qkv[..], &[mask]].concat())?])
        })
    };
    let graph = Graph::traced(&Family::default(), || Ok::<_, ()>(build())).unwrap();
    let simple = Graph::traced(graph.family(), || rewrite::simplify(graph.clone(), &rewrite::standard())).unwrap();
    let symbols = Vec::from_iter(graph.family().example().iter().map(|symbol| symbol + 2));
    [graph, simple].map(|graph| graph.at(&symbols).unwrap())
}

#[test]
fn a_mask_that_compares_positions_becomes_causal_attention() {
    let causal: Condition = |b, [query, key, _]| b.add(Binary::LessOrEqual, &[key, query]);
    let strict: Condition = |b, [query, key, _]| b.add(Binary::Greater, &[query, key]);
    let reversed: Condition = |b, [query, key, _]| b.add(Binary::LessOrEqual, &[query, key]);
    let padded: Condition = |b, [query, key, is_token]| {
        let is_earlier = b.add(Binary::LessOrEqual, &[key, query])?;
        b.add(Binary::And, &[is_earlier, is_token])
    };
    let windowed: Condition = |b, [query, key, _]| {
        let (is_later, start) = (b.add(Binary::Greater, &[key, query])?, b.with_scalar(Binary::Sub, query, 3.0)?);
        let conditions = [b.add(Unary::Not, &[is_later])?, b.add(Binary::Greater, &[key, start])?];
        b.add(Binary::And, &conditions)
    };
    let (never, least) = (f64::NEG_INFINITY, f32::MIN.into());
    // The window, and how many operands are left; or nothing, if the mask must stay as it is.
    let cases = [
        (causal, never, Some((None, 4))),
        (strict, least, Some((None, 4))),
        (padded, never, Some((None, 5))),
        (windowed, never, Some((Some(2), 4))),
        (padded, least, None),
        (causal, -3.0, None),
        (reversed, never, None),
    ];
    for (condition, fill, expected) in cases {
        for (tokens, is_symbolic) in [(5, false), (5, true), (1, true)] {
            let [graph, simple] = masked_by(condition, fill, tokens, is_symbolic);
            assert_agree(&graph, &simple, 1e-5);
            let last = simple.nodes().last().unwrap();
            let found = match last.op {
                Op::MaskedAttention(MaskedAttention { before, .. }) => Some((before, last.inputs.len())),
                _ => None,
            };
            assert_eq!(found, expected, "{simple}");
            assert!(found.is_none() || last.inputs[4..].iter().all(|&mask| simple.ty(mask).shape[2] == 1));
        }
    }
}

#[test]
fn dequantised_weights_of_a_few_bits_are_packed_if_their_blocks_run_along_the_depth() {
    let cases = [
        (DataType::I4, 0, false, true),
        (DataType::U4, 1, true, false),
        (DataType::I2, 0, false, false),
        (DataType::I4, 1, false, true),
    ];
    for (dtype, axis, is_transposed, has_zero) in cases {
        let graph = built(|b| {
            let mut blocks = [21, 21];
            blocks[axis] = 2;
            let mut operands = vec![b.constant(noise(&TensorType::new(dtype, [21, 21]))), weights(b, &blocks)];
            operands.extend(has_zero.then(|| b.constant(noise(&TensorType::new(dtype, blocks)))));
            let scheme = Scheme { blocks: Some(Blocks { axis, size: 16 }), packing: None };
            let (x, matrix) = (input(b, &[2, 3, 21])?, b.add(Dequantize { scheme }, &operands)?);
            let matrix = b.transpose(matrix, if is_transposed { &[1, 0] } else { &[0, 1] })?;
            Ok(vec![b.matmul(x, matrix, false, false)?])
        });
        let expected = if axis == usize::from(is_transposed) { "DequantizeMatMul" } else { "MatMul" };
        assert_eq!(operators(&simplified(&graph)), [expected]);
    }
}

//! What the device can compute.

use abreast_graph::ops::{Binary, MatMul, Unary};
use abreast_graph::{DataType, Graph, Node, Op, Strided};

/// One node, with all that its shapes decide.
pub enum Kernel {
    Map(fn(f32) -> f32),
    /// With where each element of the result is in each operand.
    Combine(fn(f32, f32) -> f32, [Strided; 2]),
    /// With which matrix of each operand each matrix of the result reads.
    Product {
        op: MatMul,
        extents: (usize, usize, usize),
        matrices: [Strided; 2],
    },
}

impl Kernel {
    /// Or the reason why there is none.
    pub fn for_node(graph: &Graph, node: &Node) -> Result<Self, String> {
        let mut dtypes = node.inputs.iter().chain([&node.output]).map(|&value| graph.ty(value).dtype);
        if let Some(other) = dtypes.find(|&dtype| dtype != DataType::F32) {
            return Err(format!("no {other}"));
        }
        let (shape, result) = (|operand: usize| &graph.ty(node.inputs[operand]).shape, &graph.ty(node.output).shape);
        let broadcast = |but_last: usize| {
            let leading = |shape: &[usize]| shape[..shape.len() - but_last].to_vec();
            [0, 1].map(|operand| Strided::dense(&leading(shape(operand))).broadcast_to(&leading(result)))
        };
        Ok(match node.op {
            Op::Reshape(_) => Self::Map(|x| x),
            // `f32::max` would lose NaN.
            Op::Unary(Unary::Relu) => Self::Map(|x| if x < 0.0 { 0.0 } else { x }),
            Op::Binary(Binary::Add) => Self::Combine(|a, b| a + b, broadcast(0)),
            Op::Binary(Binary::Mul) => Self::Combine(|a, b| a * b, broadcast(0)),
            Op::MatMul(op) => Self::Product { op, extents: op.extents(shape(0), shape(1)), matrices: broadcast(2) },
            _ => return Err(format!("no {}", node.op.name())),
        })
    }

    pub fn run(&self, operands: &[&[f32]], results: &mut [f32]) {
        match self {
            Self::Map(function) => results.iter_mut().zip(operands[0]).for_each(|(y, &x)| *y = function(x)),
            Self::Combine(function, [a, b]) => {
                for (result, (a, b)) in results.iter_mut().zip(a.positions().zip(b.positions())) {
                    *result = function(operands[0][a], operands[1][b]);
                }
            }
            Self::Product { op, extents: extents @ (rows, depth, columns), matrices: [a, b] } => {
                let pairs = a.positions().zip(b.positions());
                for (result, (a, b)) in results.chunks_mut(rows * columns).zip(pairs) {
                    let (a, b) = (&operands[0][a * rows * depth..], &operands[1][b * depth * columns..]);
                    multiply(*op, *extents, a, b, result);
                }
            }
        }
    }
}

fn multiply(op: MatMul, (rows, depth, columns): (usize, usize, usize), a: &[f32], b: &[f32], result: &mut [f32]) {
    let a = |row: usize, step: usize| a[if op.transpose_a { step * rows + row } else { row * depth + step }];
    let b =
        |step: usize, column: usize| b[if op.transpose_b { column * depth + step } else { step * columns + column }];
    for (position, total) in result.iter_mut().enumerate() {
        *total = (0..depth).map(|step| a(position / columns, step) * b(step, position % columns)).sum();
    }
}

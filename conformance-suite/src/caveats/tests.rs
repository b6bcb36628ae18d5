use abreast_graph::Builder;
use abreast_graph::ops::{
    ArgReduce, Cast, Combine, Quantize, Reduce, Reduction, ScatterElements, Softmax, TopK, Transpose, Unary,
};

use super::*;

const NAN: f32 = f32::NAN;

/// The positions that are excused after a chain of operators, the first of which has the caveat.
fn excused(caveat: Caveat, chain: &[Op], inputs: &[Tensor]) -> Vec<usize> {
    let mut builder = Builder::new();
    let mut operands: Vec<_> = inputs.iter().map(|input| builder.input(input.ty().clone()).unwrap()).collect();
    for op in chain {
        operands = vec![builder.add(op.clone(), &operands).unwrap()];
    }
    let (graph, caveats) = (builder.finish(&operands).unwrap(), [caveat]);
    let outputs = evaluate(&graph, inputs, |node| if node == 0 { &caveats } else { &[] }, &mut Vec::new()).unwrap();
    let marks = outputs[0].marks.as_slice::<f32>().unwrap();
    (0..marks.len()).filter(|&position| marks[position].is_nan()).collect()
}

#[test]
fn a_lost_nan_excuses_its_element_and_what_is_computed_from_it() {
    let x = [Tensor::new([2, 3], vec![1.0, NAN, 3.0, 4.0, 5.0, 6.0]).unwrap()];
    let cases: [(Op, &[usize]); 6] = [
        (Unary::Neg.into(), &[1]),
        (Unary::IsNan.into(), &[1]),
        (Transpose { perm: vec![1, 0] }.into(), &[2]),
        (Softmax { axis: 1, log: false }.into(), &[0, 1, 2]),
        (Reduce { kind: Reduction::Max, axes: vec![1] }.into(), &[0]),
        (TopK { axis: 0, count: 2, greatest: true }.into(), &[1, 4]),
    ];
    for (next, expected) in cases {
        assert_eq!(excused(Caveat::LosesNan, &[Unary::Relu.into(), next.clone()], &x), expected, "{next:?}");
    }
}

#[test]
fn a_nan_at_a_node_without_the_caveat_is_not_excused() {
    let x = [Tensor::vector(vec![-1.0, NAN])];
    assert_eq!(excused(Caveat::LosesNan, &[Unary::Neg.into(), Unary::Neg.into(), Unary::Sqrt.into()], &x), [1]);
    assert!(excused(Caveat::Other("NaN may be lost".into()), &[Unary::Relu.into()], &x).is_empty());
}

#[test]
fn only_indices_of_ties_and_of_lines_with_nan_are_excused() {
    let x = [Tensor::new([3, 3], vec![2.0, 2.0, 1.0, 3.0, 1.0, 1.0, NAN, 0.0, 1.0]).unwrap()];
    let (search, ranking) =
        (ArgReduce { axis: 1, greatest: true, last: false }, TopK { axis: 1, count: 2, greatest: true });
    assert_eq!(excused(Caveat::OrderOfTies, &[search.into()], &x), [0, 2]);
    assert_eq!(excused(Caveat::OrderOfTies, &[ranking.into()], &x), [0, 1, 3, 4, 5]);
}

#[test]
fn only_elements_that_are_replaced_twice_are_excused() {
    let inputs = [Tensor::vector(vec![0i32; 4]), Tensor::vector(vec![1i64, 2, -2]), Tensor::vector(vec![7i32, 8, 9])];
    let scatter = |combine| [ScatterElements { axis: 0, combine }.into()];
    assert_eq!(excused(Caveat::OrderOfUpdates, &scatter(Combine::Replace), &inputs), [2]);
    assert!(excused(Caveat::OrderOfUpdates, &scatter(Combine::Add), &inputs).is_empty());
}

#[test]
fn only_casts_from_out_of_range_are_excused() {
    let x = [Tensor::vector(vec![127.9, 128.0, NAN, -128.5, f32::NEG_INFINITY])];
    let cast = Cast { to: DataType::I8, saturate: false };
    assert_eq!(excused(Caveat::CastOutOfRange, &[cast.into()], &x), [1, 2, 4]);
}

#[test]
fn only_codes_of_numbers_that_lie_halfway_are_excused() {
    let inputs = [Tensor::vector(vec![0.25f32, 0.26, -1.25, 1.0, 50.26]), Tensor::scalar(0.5f32)];
    assert_eq!(excused(Caveat::RoundingOfTies, &[Quantize::new(DataType::I8).into()], &inputs), [0, 2, 4]);
}

#[test]
fn only_elements_that_meet_an_infinity_or_a_nan_are_excused() {
    let x = [Tensor::vector(vec![1.0, f32::INFINITY, NAN, 0.0, -2.0])];
    assert_eq!(excused(Caveat::FiniteOnly, &[Unary::Reciprocal.into()], &x), [1, 2, 3]);
}

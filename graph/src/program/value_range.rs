//! The shapes that an input will have, for preparing a model ahead of its requests.

use std::ops::RangeInclusive;

use super::Value;
use crate::error::{Result, ensure};
use crate::ops::{Op, Slice};
use crate::tensor::Tensor;

/// The most sets of inputs that stand for some ranges.
const MAX_SAMPLES: usize = 64;

/// One value of an input, or all the shapes from one tensor's to another's: `shortest..=longest`.
#[derive(Clone, Debug)]
pub struct ValueRange {
    least: Value,
    /// Only for a range of shapes.
    greatest: Option<Tensor>,
}

impl<T: Into<Value>> From<T> for ValueRange {
    fn from(value: T) -> Self {
        Self { least: value.into(), greatest: None }
    }
}

impl From<RangeInclusive<Tensor>> for ValueRange {
    fn from(range: RangeInclusive<Tensor>) -> Self {
        let (least, greatest) = range.into_inner();
        Self { least: least.into(), greatest: Some(greatest) }
    }
}

/// The extents of an axis. Axes of different inputs that have equal spans are taken to vary together.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Span {
    least: usize,
    greatest: usize,
    /// How many earlier axes of its input have the same ends, as an image's height and width may.
    twins: usize,
}

impl ValueRange {
    fn is_range(&self) -> bool {
        self.greatest.is_some()
    }

    fn least(&self) -> Value {
        self.least.clone()
    }

    /// Its last value.
    pub fn greatest(&self) -> Value {
        self.greatest.clone().map_or_else(|| self.least(), Value::Tensor)
    }

    /// Sets of inputs that stand for all that these ranges allow: the greatest, the least, and some between.
    ///
    /// Those between are corners of the greatest. Their extents are multiples of the least's, so a model that needs
    /// multiples of 32 gets them.
    pub fn samples(inputs: &[Self]) -> Result<Vec<Vec<Value>>> {
        let mut spans: Vec<Span> = Vec::new();
        for input in inputs {
            spans.extend(input.spans()?.into_iter().filter(|span| span.least != span.greatest));
        }
        spans.sort_unstable();
        spans.dedup();
        let mut samples = vec![inputs.iter().map(Self::greatest).collect()];
        samples.extend(inputs.iter().any(Self::is_range).then(|| inputs.iter().map(Self::least).collect()));
        let mut choices = combinations(&spans);
        choices.retain(|chosen| {
            let is_at = |end: fn(&Span) -> usize| chosen.iter().copied().eq(spans.iter().map(end));
            !is_at(|span| span.least) && !is_at(|span| span.greatest)
        });
        for chosen in choices {
            let extent_in = |span: Span| spans.binary_search(&span).map_or(span.greatest, |position| chosen[position]);
            samples.push(inputs.iter().map(|input| input.corner(extent_in)).collect::<Result<_>>()?);
        }
        Ok(samples)
    }

    fn spans(&self) -> Result<Vec<Span>> {
        let Some(greatest) = &self.greatest else { return Ok(Vec::new()) };
        let (from, to) = (self.least.required_type()?, greatest.ty());
        let mut spans: Vec<Span> = Vec::new();
        for (&least, &greatest) in from.shape.iter().zip(&to.shape) {
            let twins = spans.iter().filter(|span| (span.least, span.greatest) == (least, greatest)).count();
            spans.push(Span { least, greatest, twins });
        }
        let is_ordered =
            from.dtype == to.dtype && from.rank() == to.rank() && spans.iter().all(|span| span.least <= span.greatest);
        ensure!(is_ordered, "a range can't run from {from} to {to}: only the extents may differ, and none may shrink");
        Ok(spans)
    }

    fn corner(&self, extent_in: impl Fn(Span) -> usize) -> Result<Value> {
        let Some(greatest) = &self.greatest else { return Ok(self.least()) };
        let shape: Vec<usize> = self.spans()?.into_iter().map(extent_in).collect();
        Op::from(Slice::whole(&shape)).evaluate(std::slice::from_ref(greatest)).map(Value::Tensor)
    }
}

/// An extent for each span, in every combination. The steps are as fine as [`MAX_SAMPLES`] allows.
fn combinations(spans: &[Span]) -> Vec<Vec<usize>> {
    let ladders = |factor: usize| spans.iter().map(move |&span| ladder(span, factor));
    let count = |factor| ladders(factor).fold(1, |count: usize, ladder| count.saturating_mul(ladder.len()));
    let Some(factor) = (1..16).map(|power| 1 << power).find(|&factor| count(factor) <= MAX_SAMPLES) else {
        return Vec::new();
    };
    ladders(factor).fold(vec![Vec::new()], |so_far, ladder| {
        let extended = |chosen: &Vec<usize>| ladder.iter().map(|&extent| [&chosen[..], &[extent]].concat()).collect();
        so_far.iter().flat_map::<Vec<_>, _>(extended).collect()
    })
}

/// The least extent, its multiples by powers of `factor`, and the greatest.
fn ladder(Span { least, greatest, .. }: Span, factor: usize) -> Vec<usize> {
    let next = |&extent: &usize| (extent < greatest).then(|| extent.saturating_mul(factor).clamp(1, greatest));
    std::iter::successors(Some(least), next).collect()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::tensor::{DataType, TensorType};

    fn zeros(shape: &[usize]) -> Tensor {
        Tensor::zeros(TensorType::new(DataType::I64, shape)).unwrap()
    }

    #[test]
    fn axes_of_different_inputs_with_the_same_ends_vary_together() {
        let inputs =
            [(zeros(&[1, 8])..=zeros(&[2, 20])).into(), (zeros(&[8])..=zeros(&[20])).into(), zeros(&[3]).into()];
        let shapes =
            |sample: &Vec<Value>| Vec::from_iter(sample.iter().flat_map(|x| x.tensor().unwrap().shape().to_vec()));
        let samples = Vec::from_iter(ValueRange::samples(&inputs).unwrap().iter().map(shapes));
        let expected = [[2, 20], [1, 8], [1, 16], [1, 20], [2, 8], [2, 16]].map(|[n, length]| [n, length, length, 3]);
        assert_eq!(samples, expected);
    }

    #[test]
    fn the_sides_of_an_image_vary_apart() {
        let samples = ValueRange::samples(&[(zeros(&[32, 32])..=zeros(&[64, 64])).into()]).unwrap();
        let shapes = Vec::from_iter(samples.iter().map(|sample| sample[0].tensor().unwrap().shape()));
        assert_eq!(shapes, [[64, 64], [32, 32], [32, 64], [64, 32]]);
    }

    #[test]
    fn wide_ranges_have_few_samples_and_a_shrinking_one_is_refused() {
        let wide = ValueRange::from(zeros(&[1, 2, 3])..=zeros(&[100, 100, 100]));
        assert!((8..=MAX_SAMPLES).contains(&ValueRange::samples(&[wide]).unwrap().len()));
        let error = ValueRange::samples(&[(zeros(&[4])..=zeros(&[2])).into()]).unwrap_err();
        assert!(error.to_string().contains("can't run from int64[4] to int64[2]"), "{error}");
    }
}

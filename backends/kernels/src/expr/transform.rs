//! Views of expressions.

use abreast_graph::ops::{Slice, Window};
use abreast_graph::{DataType, Extent, Strided, extents};

use super::{Address, Expr, Function};
use crate::extents::Number;
use crate::view::reshaped;

impl Expr {
    fn readdressed(&self, shape: &[Extent], change: impl FnMut(&mut Address)) -> Self {
        let mut result = Self::empty(shape);
        result.root = result.import(self, change);
        result
    }

    /// The expression with the same view taken of every address.
    fn viewed(&self, shape: &[Extent], mut view: impl FnMut(Strided<Extent>) -> Strided<Extent>) -> Self {
        self.readdressed(shape, |address| {
            Strided { offset: address.offset, strides: address.strides, shape: _ } = view(self.layout(address));
        })
    }

    pub fn broadcast_to(&self, shape: &[Extent]) -> Self {
        self.viewed(shape, |layout| layout.broadcast_to(shape))
    }

    pub fn transposed(&self, perm: &[usize]) -> Self {
        let shape: Vec<Extent> = perm.iter().map(|&axis| self.shape[axis]).collect();
        self.viewed(&shape, |layout| layout.transposed(perm))
    }

    /// The same elements in another shape, if every address can express it.
    pub fn reshaped(&self, shape: &[Extent]) -> Option<Self> {
        let mut possible = true;
        let result = self.viewed(shape, |layout| {
            let result = reshaped(&layout, shape);
            possible &= result.is_some();
            result.unwrap_or(layout)
        });
        possible.then_some(result)
    }

    /// The expression with `axis` replaced by several whose extents multiply to its own.
    pub fn split(&self, axis: usize, extents: &[Extent]) -> Self {
        let shape = [&self.shape[..axis], extents, &self.shape[axis + 1..]].concat();
        self.viewed(&shape, |layout| layout.split(axis, extents))
    }

    /// The expression with a new axis of extent 1.
    pub fn unsqueezed(&self, axis: usize) -> Self {
        let shape = [&self.shape[..axis], &[Extent::ONE], &self.shape[axis..]].concat();
        self.readdressed(&shape, |address| address.strides.insert(axis, Extent::ZERO))
    }

    pub fn sliced(&self, slice: &Slice<Extent>) -> Self {
        self.viewed(&slice.shape, |layout| layout.sliced(slice))
    }

    /// The expression with one axis running backward.
    pub fn reversed(&self, axis: usize) -> Self {
        self.viewed(&self.shape, |layout| layout.reversed(axis))
    }

    /// One index of `axis`, which is removed.
    pub fn selected(&self, axis: usize, index: Extent) -> Self {
        let shape = [&self.shape[..axis], &self.shape[axis + 1..]].concat();
        self.readdressed(&shape, |address| address.offset += index * address.strides.remove(axis))
    }

    /// The expression moved to start at `starts` in a larger shape. It must be read only where it lies.
    fn placed(&self, starts: &[Extent], shape: &[Extent]) -> Self {
        self.readdressed(shape, |address| {
            for (&start, &stride) in starts.iter().zip(&address.strides) {
                address.offset -= start * stride;
            }
        })
    }

    /// The expression at `starts` in `shape`, and `outside` everywhere else.
    pub fn surrounded(&self, starts: &[Extent], shape: &[Extent], outside: &Self) -> Self {
        let grown = (0..shape.len()).filter(|&axis| !shape[axis].is_always(self.shape[axis]));
        let range = |axis| (Address::along(axis, shape.len(), -starts[axis]), Number(self.shape[axis]));
        match grown.map(range).collect::<Vec<_>>() {
            ranges if ranges.is_empty() => self.clone(),
            ranges => Self::branch(ranges, &self.placed(starts, shape), outside),
        }
    }

    /// Joins at least one part along `axis`.
    pub fn concat(parts: &[Self], axis: usize) -> Self {
        let mut shape = parts[0].shape.clone();
        shape[axis] = parts.iter().map(|part| part.shape[axis]).sum();
        let mut starts = vec![Extent::ZERO; shape.len()];
        let mut result = parts[0].placed(&starts, &shape);
        for pair in parts.windows(2) {
            starts[axis] += pair[0].shape[axis];
            let range = (Address::along(axis, shape.len(), -starts[axis]), Number(pair[1].shape[axis]));
            result = Self::branch(vec![range], &pair[1].placed(&starts, &shape), &result);
        }
        result
    }

    /// `[N, C, ...space]` as `[N, C, ...positions, ...taps]`, with `padding` where a tap misses the input. No tap may
    /// lie beyond the window's own padding.
    pub fn windows(&self, window: &Window, positions: &[Extent], padding: &Self) -> Self {
        let (mut starts, mut padded) = (vec![Extent::ZERO; 2], self.shape[..2].to_vec());
        for (axis, &extent) in self.shape[2..].iter().enumerate() {
            let (reach, end) =
                ((positions[axis] - 1) * window.strides[axis] + window.span(axis), extent + window.pads_before[axis]);
            starts.push(window.pads_before[axis].into());
            padded.push(end + reach.saturating_sub(end).constant().unwrap_or(window.pads_after[axis]));
        }
        let shape = [&self.shape[..2], positions, &extents(&window.kernel)].concat();
        self.surrounded(&starts, &padded, padding).readdressed(&shape, |address| {
            for axis in 0..positions.len() {
                let stride = address.strides[2 + axis];
                address.strides[2 + axis] = stride * window.strides[axis];
                address.strides.push(stride * window.dilations[axis]);
            }
        })
    }

    /// The expression in `shape`, with each element repeated as many times along each axis as `factors` says.
    pub fn repeated(&self, factors: &[Extent], shape: &[Extent]) -> Self {
        let walks: Vec<_> = (0..shape.len()).map(|axis| factors[axis].is_always(1).then_some(axis)).collect();
        let index = |axis: usize| {
            let position = Self::position(shape, Address::along(axis, shape.len(), Extent::ZERO));
            (axis, Self::apply(Function::Repeated, &[&position, &Self::extent(DataType::I32, factors[axis])]))
        };
        let indices: Vec<_> = (0..shape.len()).filter(|&axis| walks[axis].is_none()).map(index).collect();
        self.looked_up(shape, &walks, &indices)
    }

    /// Reads at computed indices.
    ///
    /// Axis `i` of the result walks this expression's axis `walks[i]`, if any. `indices` pairs each of
    /// its other axes with the `I32` coordinates along it, which broadcast to `shape`.
    pub fn looked_up(&self, shape: &[Extent], walks: &[Option<usize>], indices: &[(usize, Self)]) -> Self {
        let mut result = Self::empty(shape);
        let mut import = |index: &Self| result.import(&index.broadcast_to(shape), |_| {});
        let indices: Vec<_> = indices.iter().map(|(axis, index)| (*axis, import(index), index.has_checks())).collect();
        result.root = result.import(self, |address| {
            for &(axis, term, checks) in &indices {
                // An index is checked even where it makes no difference.
                if checks || !address.strides[axis].is_always(0) {
                    address.lookups.push((term, Number(address.strides[axis])));
                }
            }
            address.strides =
                walks.iter().map(|axis| axis.map_or(Extent::ZERO, |axis| address.strides[axis])).collect();
        });
        result.readdressed(shape, |_| {})
    }

    /// Reads at computed indices along one axis, whose place the axes of `index` take.
    pub fn gathered(&self, axis: usize, index: &Self) -> Self {
        let after = self.shape.len() - axis - 1;
        let shape = [&self.shape[..axis], &index.shape, &self.shape[axis + 1..]].concat();
        let walks: Vec<_> = (0..axis)
            .map(Some)
            .chain(index.shape.iter().map(|_| None))
            .chain((axis + 1..self.shape.len()).map(Some))
            .collect();
        self.looked_up(&shape, &walks, &[(axis, index.followed_by(after))])
    }

    /// The expression with `count` more axes, of extent 1, at the end.
    pub fn followed_by(&self, count: usize) -> Self {
        let shape = [&self.shape[..], &vec![Extent::ONE; count]].concat();
        self.readdressed(&shape, |address| address.strides.resize(shape.len(), Extent::ZERO))
    }

    /// The expression with an extent of 1 on each axis along which it doesn't vary.
    pub fn compacted(&self) -> Self {
        let shape = (0..self.shape.len())
            .map(|axis| if self.varies_along(axis) { self.shape[axis] } else { Extent::ONE })
            .collect();
        Self { shape, ..self.clone() }
    }
}

//! Views of expressions.

use abreast_graph::Strided;
use abreast_graph::ops::{Slice, Window};

use super::{Address, Expr};

impl Expr {
    fn readdressed(&self, shape: &[usize], change: impl FnMut(&mut Address)) -> Self {
        let mut result = Self::empty(shape);
        result.root = result.import(self, change);
        result
    }

    fn steps(&self, address: &Address) -> Strided {
        Strided { offset: 0, shape: self.shape.clone(), strides: address.strides.clone() }
    }

    pub fn broadcast_to(&self, shape: &[usize]) -> Self {
        self.readdressed(shape, |address| address.strides = self.steps(address).broadcast_to(shape).strides)
    }

    pub fn transposed(&self, perm: &[usize]) -> Self {
        let shape: Vec<usize> = perm.iter().map(|&axis| self.shape[axis]).collect();
        self.readdressed(&shape, |address| address.strides = self.steps(address).transposed(perm).strides)
    }

    /// The same elements in another shape, if every address can express it.
    pub fn reshaped(&self, shape: &[usize]) -> Option<Self> {
        let mut possible = true;
        let result = self.readdressed(shape, |address| match self.steps(address).reshaped(shape) {
            Some(steps) => address.strides = steps.strides,
            None => possible = false,
        });
        possible.then_some(result)
    }

    /// The expression with `axis` replaced by several whose extents multiply to its own.
    pub fn split(&self, axis: usize, extents: &[usize]) -> Self {
        let shape = [&self.shape[..axis], extents, &self.shape[axis + 1..]].concat();
        let inner = Strided::dense(extents).strides;
        self.readdressed(&shape, |address| {
            let stride = address.strides[axis];
            address.strides.splice(axis..=axis, inner.iter().map(|inner| inner * stride));
        })
    }

    /// The expression with a new axis of extent 1.
    pub fn unsqueezed(&self, axis: usize) -> Self {
        let shape = [&self.shape[..axis], &[1], &self.shape[axis..]].concat();
        self.readdressed(&shape, |address| address.strides.insert(axis, 0))
    }

    pub fn sliced(&self, slice: &Slice) -> Self {
        self.readdressed(&slice.shape, |address| {
            for (axis, stride) in address.strides.iter_mut().enumerate() {
                address.offset += slice.starts[axis] as isize * *stride;
                *stride *= slice.steps[axis];
            }
        })
    }

    /// One index of `axis`, which is removed.
    pub fn selected(&self, axis: usize, index: usize) -> Self {
        let shape = [&self.shape[..axis], &self.shape[axis + 1..]].concat();
        self.readdressed(&shape, |address| address.offset += index as isize * address.strides.remove(axis))
    }

    /// The expression moved to start at `starts` in a larger shape. It must be read only where it lies.
    fn placed(&self, starts: &[usize], shape: &[usize]) -> Self {
        self.readdressed(shape, |address| {
            for (&start, &stride) in starts.iter().zip(&address.strides) {
                address.offset = address.offset.wrapping_sub((start as isize).wrapping_mul(stride));
            }
        })
    }

    /// The expression at `starts` in `shape`, and `outside` everywhere else.
    pub fn surrounded(&self, starts: &[usize], shape: &[usize], outside: &Self) -> Self {
        let grown = (0..shape.len()).filter(|&axis| shape[axis] != self.shape[axis]);
        let range = |axis| (Address::along(axis, shape.len(), -(starts[axis] as isize)), self.shape[axis]);
        match grown.map(range).collect::<Vec<_>>() {
            ranges if ranges.is_empty() => self.clone(),
            ranges => Self::branch(ranges, &self.placed(starts, shape), outside),
        }
    }

    /// Joins at least one part along `axis`.
    pub fn concat(parts: &[Self], axis: usize) -> Self {
        let mut shape = parts[0].shape.clone();
        shape[axis] = parts.iter().map(|part| part.shape[axis]).sum();
        let mut starts = vec![0; shape.len()];
        let mut result = parts[0].placed(&starts, &shape);
        for pair in parts.windows(2) {
            starts[axis] += pair[0].shape[axis];
            result = pair[1].surrounded(&starts, &shape, &result);
        }
        result
    }

    /// `[N, C, ...space]` as `[N, C, ...positions, ...taps]`, with `padding` where a tap misses the input.
    pub fn windows(&self, window: &Window, positions: &[usize], padding: &Self) -> Self {
        let (mut starts, mut padded) = (vec![0, 0], self.shape[..2].to_vec());
        for (axis, &extent) in self.shape[2..].iter().enumerate() {
            let reach = (positions[axis] - 1) * window.strides[axis] + window.span(axis);
            starts.push(window.pads_before[axis]);
            padded.push(reach.max(window.pads_before[axis] + extent));
        }
        let shape = [&self.shape[..2], positions, &window.kernel].concat();
        self.surrounded(&starts, &padded, padding).readdressed(&shape, |address| {
            for axis in 0..positions.len() {
                let stride = address.strides[2 + axis];
                address.strides[2 + axis] = stride.wrapping_mul(window.strides[axis] as isize);
                address.strides.push(stride.wrapping_mul(window.dilations[axis] as isize));
            }
        })
    }

    /// Reads at computed indices.
    ///
    /// Axis `i` of the result walks this expression's axis `walks[i]`, if any. `indices` pairs each of
    /// its other axes with the `I32` coordinates along it, which broadcast to `shape`.
    pub fn looked_up(&self, shape: &[usize], walks: &[Option<usize>], indices: &[(usize, Self)]) -> Self {
        let mut result = Self::empty(shape);
        let mut import = |index: &Self| result.import(&index.broadcast_to(shape), |_| {});
        let indices: Vec<_> = indices.iter().map(|(axis, index)| (*axis, import(index), index.has_checks())).collect();
        result.root = result.import(self, |address| {
            for &(axis, term, checks) in &indices {
                // An index is checked even where it makes no difference.
                if checks || address.strides[axis] != 0 {
                    address.lookups.push((term, address.strides[axis]));
                }
            }
            address.strides = walks.iter().map(|axis| axis.map_or(0, |axis| address.strides[axis])).collect();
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
        let shape = [&self.shape[..], &vec![1; count]].concat();
        self.readdressed(&shape, |address| address.strides.resize(shape.len(), 0))
    }

    /// The expression with an extent of 1 on each axis along which it doesn't vary.
    pub fn compacted(&self) -> Self {
        let varies = |axis: usize| self.addresses().any(|address| address.strides[axis] != 0);
        let shape = (0..self.shape.len()).map(|axis| if varies(axis) { self.shape[axis] } else { 1 }).collect();
        Self { shape, ..self.clone() }
    }
}

//! Building one random case.

use abreast_graph::ops::{Binary, Slice, Unary};
use abreast_graph::{Builder, DataType, Op, Result, Tensor, TensorType, ValueId};

/// Builds a case's nodes, and gives the value to check.
pub type Family = fn(&mut Case) -> Result<ValueId>;

pub struct Case {
    pub random: fastrand::Rng,
    pub builder: Builder,
    pub inputs: Vec<Tensor>,
    /// Values to check besides the family's own.
    pub escaping: Vec<ValueId>,
    /// The error allowed in a float: this much of its own size, and this much of the tensor's greatest.
    pub tolerance: (f64, f64),
    /// Whether tensors get a few NaNs and infinities.
    pub poisoned: bool,
}

impl Case {
    pub fn new(seed: u64) -> Self {
        let (random, builder) = (fastrand::Rng::with_seed(seed), Builder::new());
        Self { random, builder, inputs: Vec::new(), escaping: Vec::new(), tolerance: (1e-5, 1e-5), poisoned: false }
    }

    pub fn one_in(&mut self, count: usize) -> bool {
        self.random.usize(..count) == 0
    }

    pub fn pick<T: Clone>(&mut self, choices: &[T]) -> T {
        choices[self.random.usize(..choices.len())].clone()
    }

    /// An extent around the sizes of vectors, panels and tiles.
    pub fn extent(&mut self, most: usize) -> usize {
        let round = self.pick(&[1, 1, 2, 3, 4, 8, 16, 32, 48, 64, 128]);
        if self.random.bool() && round <= most { round } else { self.random.usize(1..=most) }
    }

    /// A shape with one long axis, so that some tensors are split between threads.
    pub fn shape(&mut self, rank: usize) -> Vec<usize> {
        let mut shape: Vec<_> = (0..rank).map(|axis| self.extent([300, 40, 5, 3, 2][axis])).collect();
        self.random.shuffle(&mut shape);
        shape
    }

    /// `shape` with some extents replaced by 1.
    pub fn broadcastable(&mut self, shape: &[usize]) -> Vec<usize> {
        shape.iter().map(|&extent| if self.one_in(3) { 1 } else { extent }).collect()
    }

    pub fn tensor(&mut self, dtype: DataType, shape: &[usize]) -> Result<Tensor> {
        let ty = TensorType::new(dtype, shape);
        if let Some((least, greatest)) = dtype.integer_range() {
            let range = if dtype.size() == 1 || self.one_in(3) { least..=greatest } else { least.max(-5)..=5 };
            let values: Vec<_> = (0..ty.elements()).map(|_| self.random.i128(range.clone())).collect();
            return Tensor::from_wide(ty, &values);
        }
        let mut values: Vec<_> = (0..ty.elements()).map(|_| self.random.f64() * 2.0 - 1.0).collect();
        if self.poisoned && !values.is_empty() {
            let at = self.random.usize(..values.len());
            values[at] = self.pick(&[f64::NAN, f64::INFINITY, f64::NEG_INFINITY]);
        }
        Tensor::from_wide(ty, &values)
    }

    pub fn feed(&mut self, tensor: Tensor) -> Result<ValueId> {
        self.inputs.push(tensor.clone());
        self.builder.input(tensor.ty().clone())
    }

    /// A value known only in a run, which half the time is a transposed or sliced view of an input.
    pub fn input(&mut self, dtype: DataType, shape: &[usize]) -> Result<ValueId> {
        match self.random.usize(..4) {
            0 => self.transposed(shape, |case, shape| case.input(dtype, shape)),
            1 if !shape.is_empty() && !shape.contains(&0) => {
                let (axis, step) = (self.random.usize(..shape.len()), self.pick(&[1isize, 2, -1]));
                let (mut whole, mut slice) = (shape.to_vec(), Slice::whole(shape));
                whole[axis] = shape[axis] * step.unsigned_abs() + 1;
                (slice.starts[axis], slice.steps[axis]) = (if step < 0 { shape[axis] } else { 1 }, step);
                let tensor = self.tensor(dtype, &whole)?;
                let whole = self.feed(tensor)?;
                self.builder.add(slice, &[whole])
            }
            _ => self.tensor(dtype, shape).and_then(|tensor| self.feed(tensor)),
        }
    }

    /// A finite constant, which is sometimes stored transposed.
    pub fn constant(&mut self, dtype: DataType, shape: &[usize]) -> Result<ValueId> {
        if self.one_in(4) {
            return self.transposed(shape, |case, shape| case.constant(dtype, shape));
        }
        let poisoned = std::mem::take(&mut self.poisoned);
        let tensor = self.tensor(dtype, shape)?;
        self.poisoned = poisoned;
        Ok(self.builder.constant(tensor))
    }

    /// Finite values, as a constant or as an input.
    pub fn weights(&mut self, dtype: DataType, shape: &[usize]) -> Result<ValueId> {
        let poisoned = std::mem::take(&mut self.poisoned);
        let weights = if self.one_in(3) { self.input(dtype, shape) } else { self.constant(dtype, shape) };
        self.poisoned = poisoned;
        weights
    }

    pub fn permutation(&mut self, rank: usize) -> Vec<usize> {
        let mut perm: Vec<_> = (0..rank).collect();
        self.random.shuffle(&mut perm);
        perm
    }

    fn transposed(
        &mut self,
        shape: &[usize],
        make: impl FnOnce(&mut Self, &[usize]) -> Result<ValueId>,
    ) -> Result<ValueId> {
        let perm = self.permutation(shape.len());
        let mut stored = shape.to_vec();
        perm.iter().zip(shape).for_each(|(&axis, &extent)| stored[axis] = extent);
        let value = make(self, &stored)?;
        self.builder.transpose(value, &perm)
    }

    /// Mostly `f32`; sometimes a half-precision type, for which the tolerance becomes its own.
    pub fn float_type(&mut self) -> DataType {
        let (dtype, epsilon) = match self.random.usize(..12) {
            0 => (DataType::F16, 2e-3),
            1 => (DataType::BF16, 2e-2),
            _ => return DataType::F32,
        };
        self.tolerance = (epsilon, epsilon);
        dtype
    }

    pub fn add(&mut self, op: impl Into<Op>, inputs: &[ValueId]) -> Result<ValueId> {
        self.builder.add(op, inputs)
    }

    /// Follows `value` with what an epilogue can absorb, or nearly can, in any order. Some of the
    /// values on the way escape.
    pub fn epilogue(&mut self, mut value: ValueId, column_axis: usize) -> Result<ValueId> {
        let (dtype, shape) = (self.builder.dtype(value), self.builder.shape(value));
        if dtype != DataType::F32 {
            return Ok(value);
        }
        for _ in 0..self.random.usize(..4) {
            if self.one_in(8) {
                self.escaping.push(value);
            }
            let addend = match self.random.usize(..7) {
                0 => {
                    let bias = self.weights(dtype, &[shape[column_axis]])?;
                    self.builder.along(bias, column_axis, shape.len())?
                }
                1 => self.input(dtype, &shape)?,
                2 => {
                    let shape = self.broadcastable(&shape);
                    self.weights(dtype, &shape)?
                }
                3 => self.builder.scalar(dtype, 0.25)?,
                4 => {
                    value = self.builder.with_scalar(Binary::Mul, value, -1.5)?;
                    continue;
                }
                _ => {
                    let op = self.pick(&[Unary::Relu, Unary::Gelu, Unary::HardSwish, Unary::LeakyRelu { alpha: 0.1 }]);
                    value = self.add(op, &[value])?;
                    continue;
                }
            };
            let operands = if self.random.bool() { [value, addend] } else { [addend, value] };
            value = self.add(Binary::Add, &operands)?;
        }
        Ok(value)
    }
}

//! A random graph with its inputs, and its comparison with the reference.

use abreast_graph::{Builder, DataType, Op, Result, Tensor, TensorType, ValueId, ops};
use abreast_hal::{Command, Device, MemoryKind};
use fastrand::Rng;
use libtest_mimic::Failed;

/// Bytes after each output that must stay as they were.
const GUARD: usize = 256;
const POISON: u8 = 0x7b;

pub type Family = fn(&mut Case) -> Result<Vec<ValueId>>;

pub struct Case {
    pub builder: Builder,
    pub random: Rng,
    inputs: Vec<Tensor>,
}

impl Case {
    pub fn pick<T: Copy>(&mut self, choices: &[T]) -> T {
        choices[self.random.usize(..choices.len())]
    }

    pub fn chance(&mut self, one_in: usize) -> bool {
        self.random.usize(..one_in) == 0
    }

    pub fn float(&mut self) -> DataType {
        self.pick(&[
            DataType::F32,
            DataType::F32,
            DataType::F32,
            DataType::F16,
            DataType::F16,
            DataType::BF16,
            DataType::F64,
        ])
    }

    pub fn number(&mut self) -> DataType {
        use DataType::{I8, I16, I32, I64, U8, U16, U32, U64};
        if self.chance(2) { self.float() } else { self.pick(&[I8, I16, I32, I64, U8, U16, U32, U64]) }
    }

    /// Extents that are ragged or whole vectors, with no more elements than `limit`.
    pub fn shape(&mut self, rank: usize, limit: usize) -> Vec<usize> {
        loop {
            let shape: Vec<usize> =
                (0..rank).map(|_| self.pick(&[1, 2, 3, 4, 7, 8, 16, 24, 33, 64, 200, 1031])).collect();
            if shape.iter().product::<usize>() <= limit {
                return shape;
            }
        }
    }

    pub fn given(&mut self, tensor: Tensor) -> Result<ValueId> {
        self.inputs.push(tensor.clone());
        self.builder.input(tensor.ty().clone())
    }

    /// Floats in (-1, 1), or integers that are small, or else of any size.
    pub fn tensor(&mut self, dtype: DataType, shape: &[usize]) -> Result<Tensor> {
        let ty = TensorType::new(dtype, shape);
        let count = 0..ty.elements();
        let Some((least, greatest)) = dtype.integer_range() else {
            return Tensor::from_wide(ty, &count.map(|_| self.random.f64() * 2.0 - 1.0).collect::<Vec<_>>());
        };
        let integer = |_| match self.random.usize(..8) {
            0 => self.pick(&[least, greatest]),
            1 => self.random.i128(least..=greatest),
            _ => self.random.i128(least.max(-9)..=greatest.min(9)),
        };
        Tensor::from_wide(ty, &count.map(integer).collect::<Vec<_>>())
    }

    /// An input, which is sometimes a transposed, reversed or offset view of a larger one.
    pub fn input(&mut self, dtype: DataType, shape: &[usize]) -> Result<ValueId> {
        let mut order: Vec<usize> = (0..shape.len()).collect();
        let mut slice = ops::Slice::whole(shape);
        let mut whole = shape.to_vec();
        match self.random.usize(..6) {
            0 => self.random.shuffle(&mut order),
            1 | 2 if shape.len() > 2 => order[1..].rotate_left(1),
            3 if !shape.is_empty() => {
                let axis = self.random.usize(..shape.len());
                whole[axis] += self.pick(&[1, 8]);
                (slice.starts[axis], slice.steps[axis]) =
                    self.pick(&[(whole[axis] - shape[axis], 1), (shape[axis], -1)]);
            }
            _ => {}
        }
        let tensor = self.tensor(dtype, &order.iter().map(|&axis| whole[axis]).collect::<Vec<_>>())?;
        let stored = self.given(tensor)?;
        let mut inverse: Vec<usize> = (0..shape.len()).collect();
        inverse.sort_by_key(|&position| order[position]);
        let whole = self.builder.transpose(stored, &inverse)?;
        self.add(slice, &[whole])
    }

    /// A constant, or sometimes an input.
    pub fn weight(&mut self, dtype: DataType, shape: &[usize]) -> Result<ValueId> {
        if self.chance(4) {
            return self.input(dtype, shape);
        }
        let tensor = self.tensor(dtype, shape)?;
        Ok(self.builder.constant(tensor))
    }

    /// Indices from either end. The last axis cycles through `extents`.
    pub fn indices(&mut self, shape: &[usize], extents: &[usize]) -> Result<ValueId> {
        let ty = TensorType::new(self.pick(&[DataType::I32, DataType::I64]), shape);
        let index = |&extent: &usize| self.random.i128(-(extent as i128)..extent as i128);
        let values: Vec<i128> = extents.iter().cycle().take(ty.elements()).map(index).collect();
        self.given(Tensor::from_wide(ty, &values)?)
    }

    pub fn add(&mut self, op: impl Into<Op>, inputs: &[ValueId]) -> Result<ValueId> {
        self.builder.add(op, inputs)
    }
}

pub fn check(device: &Device, family: Family, seed: u64) -> Result<(), Failed> {
    let mut case = Case { builder: Builder::new(), random: Rng::with_seed(seed), inputs: Vec::new() };
    let outputs = family(&mut case)?;
    let graph = case.builder.finish(&outputs)?;
    let expected = graph.evaluate(&case.inputs)?;
    let types = || graph.nodes().iter().map(|node| graph.ty(node.output).dtype);
    let tolerance = types().map(tolerance).fold(0.0, f64::max);

    let executable = device.compile(&graph).map_err(|error| format!("{error}\n{graph}"))?;
    let inputs = case.inputs.iter().map(|input| device.upload(input)).collect::<Result<_, _>>()?;
    let (mut commands, mut guarded, mut outputs) = (Vec::new(), Vec::new(), Vec::new());
    for expected in &expected {
        let buffer = device.allocate(expected.bytes().len() + GUARD, MemoryKind::Device)?;
        commands.push(Command::Fill { to: buffer.clone(), byte: POISON });
        outputs.push(buffer.view(0, expected.bytes().len())?);
        guarded.push(buffer.view(expected.bytes().len(), GUARD)?);
    }
    commands.push(Command::Execute { executable, inputs, outputs: outputs.clone() });
    device.queue()?.record(commands)?.run()?;
    for (index, expected) in expected.iter().enumerate() {
        let mut guard = [0; GUARD];
        guarded[index].read(&mut guard)?;
        let actual = outputs[index].to_tensor(expected.ty())?;
        let fault =
            if guard == [POISON; GUARD] { difference(&actual, expected, tolerance)? } else { Some("overrun".into()) };
        if let Some(fault) = fault {
            return Err(format!("output {index}: {fault}\n{graph}").into());
        }
    }
    Ok(())
}

/// The error allowed where this type is computed with, as a share of an element and of the typical one.
fn tolerance(dtype: DataType) -> f64 {
    match dtype {
        DataType::F64 => 1e-11,
        DataType::F32 => 2e-5,
        DataType::F16 => 4e-3,
        DataType::BF16 => 3e-2,
        _ => 0.0,
    }
}

fn difference(actual: &Tensor, expected: &Tensor, tolerance: f64) -> Result<Option<String>> {
    if !expected.dtype().is_float() {
        let (actual, expected) = (actual.to_wide::<i128>()?, expected.to_wide::<i128>()?);
        let wrong = (0..actual.len()).find(|&at| actual[at] != expected[at]);
        return Ok(wrong.map(|at| format!("element {at} is {}, not {}", actual[at], expected[at])));
    }
    let tolerance = if expected.dtype().is_narrow() { 0.0 } else { tolerance };
    let (actual, expected) = (actual.to_wide::<f64>()?, expected.to_wide::<f64>()?);
    let mut sizes: Vec<f64> = expected.iter().filter(|x| x.is_finite()).map(|x| x.abs()).collect();
    sizes.sort_by(f64::total_cmp);
    let typical = sizes.get(sizes.len() * 9 / 10).copied().unwrap_or(0.0);
    let agree = |a: f64, b: f64| {
        a == b || (a.is_nan() && b.is_nan()) || (b.is_finite() && (a - b).abs() <= tolerance * (b.abs() + typical))
    };
    let wrong = (0..actual.len()).find(|&at| !agree(actual[at], expected[at]));
    Ok(wrong.map(|at| format!("element {at} is {}, not {}", actual[at], expected[at])))
}

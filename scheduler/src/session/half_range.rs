//! Noticing that a run in `f16` has overflowed, and finding the tensor at fault.
//!
//! Checking every tensor would cost more than `f16` saves. So only a run's own inputs and outputs are scanned. If an
//! input is very large or an output is not finite, the host runs the model again in `f32` to see what that means.

use std::convert::Infallible;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU32, Ordering::Relaxed};

use abreast_graph::ops::Reduction;
use abreast_graph::rewrite::{HalfPrecision, Narrowed};
use abreast_graph::{
    Builder, DataType, Engine, Extremes, Graph, Interpreter, Program, Source, Tensor, Value, ValueId, f16,
};
use abreast_hal::copy_in_parallel;
use parking_lot::Mutex;

use super::core::Core;
use crate::error::on;
use crate::{Error, Result};

/// What one thread scans at a time.
const CHUNK_BYTES: usize = 1 << 20;

/// What a session has learnt about values that look like an overflow and are none.
pub(super) struct RangeGuard {
    /// For each input, the bits of the magnitude up to which it is known to be harmless, as a mask is.
    input_limits: Vec<AtomicU32>,
    /// For each output, whether the model itself puts NaN or infinities in it.
    has_own_non_finite: Vec<AtomicBool>,
}

impl RangeGuard {
    pub fn new(program: &Program) -> Self {
        Self {
            input_limits: program.all_inputs().iter().map(|_| f16::MAX.to_f32().to_bits().into()).collect(),
            has_own_non_finite: program.outputs().iter().map(|_| false.into()).collect(),
        }
    }

    /// Fails if `f16` could not hold some tensor of the run that gave `outputs`.
    pub fn check(&self, core: &Core, inputs: &[Value], of_inputs: &[Extremes], outputs: &[Value]) -> Result<()> {
        let limit = |position: usize| f32::from_bits(self.input_limits[position].load(Relaxed));
        let has_large_input = of_inputs.iter().enumerate().any(|(position, input)| input.greatest > limit(position));
        // NaN in an input explains NaN in an output.
        let are_inputs_finite = !of_inputs.iter().any(|input| input.has_non_finite);
        let is_suspect = |&position: &usize| {
            !self.has_own_non_finite[position].load(Relaxed) && scan(&outputs[position]).has_non_finite
        };
        let suspects: Vec<_> = (0..outputs.len()).filter(|_| are_inputs_finite).filter(is_suspect).collect();
        if !has_large_input && suspects.is_empty() {
            return Ok(());
        }

        let inputs = &core.on_host(inputs)?;
        let interpreter = Interpreter::new(core.program.clone()).with_loop_limit(core.options.loop_limit);
        let exact = interpreter.run(&mut RangeFinder { core, inputs }, inputs.to_vec())?;
        for position in suspects {
            if !scan(&exact[position]).has_non_finite {
                let tensor = format!("output {:?}", core.program.outputs()[position].name);
                return Err(Error::HalfRange { tensor, magnitude: None });
            }
            self.has_own_non_finite[position].store(true, Relaxed);
        }
        for (limit, input) in self.input_limits.iter().zip(of_inputs) {
            // The margin keeps an input that creeps upward from being examined in every run.
            limit.fetch_max((1.5 * input.greatest).to_bits(), Relaxed);
        }
        Ok(())
    }
}

/// Whether scanning these takes long enough to be worth doing while a device computes.
pub(super) fn is_long_to_scan(values: &[Value]) -> bool {
    super::bytes_of(values) >= CHUNK_BYTES / 8
}

/// The extremes of each value. One that is on a device has none.
pub(super) fn extremes(values: &[Value]) -> Vec<Extremes> {
    values.iter().map(scan).collect()
}

fn scan_singles(values: &[f32]) -> Extremes {
    let merged = Mutex::new(Extremes::default());
    let Ok(()) = copy_in_parallel(usize::MAX, values.chunks(CHUNK_BYTES / size_of::<f32>()), |chunk| {
        let (own, mut merged) = (Extremes::of(chunk), merged.lock());
        *merged = merged.merge(own);
        Ok::<_, Infallible>(())
    });
    merged.into_inner()
}

fn scan(value: &Value) -> Extremes {
    let of_tensor = |tensor: &Tensor| match tensor.dtype() {
        DataType::F32 => scan_singles(tensor.as_slice().unwrap_or_default()),
        dtype if dtype.is_float() => {
            let singles = tensor.to_wide::<f64>().unwrap_or_default().into_iter().map(|value| value as f32);
            Extremes::of(&singles.collect::<Vec<_>>())
        }
        _ => Extremes::default(),
    };
    value.tensors().iter().map(of_tensor).fold(Extremes::default(), Extremes::merge)
}

/// Runs each stage on the host in the model's own precision, and fails at the first tensor that `f16` can't hold.
struct RangeFinder<'a> {
    core: &'a Core,
    inputs: &'a [Value],
}

struct Probe {
    exact: Graph,
    narrowed: Vec<Narrowed>,
    /// Gives the outputs of `exact`, then the greatest and the least element of each narrowed value.
    with_extremes: Graph,
}

impl Engine for RangeFinder<'_> {
    type Plan = Probe;
    type Error = Error;

    fn prepare(&mut self, graph: Graph, _on_host: &[Arc<Source>]) -> Result<Probe> {
        let exact = self.core.simplify(graph)?;
        let narrowed = HalfPrecision::of(&exact, DataType::F16, &self.core.magnitudes)?.narrowed;
        Ok(Probe { with_extremes: with_extremes(&exact, &narrowed)?, exact, narrowed })
    }

    fn execute(&mut self, probe: &Arc<Probe>, inputs: &[Tensor]) -> Result<Vec<Tensor>> {
        let host = &self.core.options.host;
        let mut outputs = host.evaluate(&probe.with_extremes, inputs).map_err(on(host))?;
        let extremes = outputs.split_off(probe.exact.outputs().len());
        for (narrowed, pair) in probe.narrowed.iter().zip(extremes.chunks(2)) {
            let below = if narrowed.is_masked { 0.0 } else { pair[1].greatest_magnitude()? };
            let above = pair[0].as_slice::<f32>()?[0];
            let magnitude = if above.is_finite() { below.max(above.into()) } else { below };
            if f16::from_f64(magnitude).is_infinite() {
                let tensor = self.name(&probe.exact, narrowed.value, inputs);
                return Err(Error::HalfRange { tensor, magnitude: Some(magnitude) });
            }
        }
        Ok(outputs)
    }
}

impl RangeFinder<'_> {
    fn name(&self, graph: &Graph, value: ValueId, graph_inputs: &[Tensor]) -> String {
        if let Some(node) = graph.producer(value) {
            return format!("the result of node {}", graph[node]);
        }
        let tensor = graph.inputs().iter().zip(graph_inputs).find(|(input, _)| **input == value).map(|pair| pair.1);
        let mut ports = self.core.program.all_inputs().iter().zip(self.inputs);
        match ports.find(|(_, given)| given.tensor().ok() == tensor) {
            Some((port, _)) => format!("input {:?}", port.name),
            None => format!("an input of node {}", graph[graph.consumers(value)[0]]),
        }
    }
}

fn with_extremes(graph: &Graph, narrowed: &[Narrowed]) -> abreast_graph::Result<Graph> {
    graph.with_more_outputs(|builder: &mut Builder| {
        let mut extremes = Vec::new();
        for &Narrowed { value, .. } in narrowed {
            let flat = builder.reshape(value, &[graph.ty(value).elements()])?;
            for kind in [Reduction::Max, Reduction::Min] {
                extremes.push(builder.reduce(kind, flat, &[0])?);
            }
        }
        Ok(extremes)
    })
}

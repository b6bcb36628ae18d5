//! Running cases and comparing them with the reference.

use std::num::NonZeroUsize;

use abreast_cpu::{CpuBackend, InstructionSet};
use abreast_graph::{Graph, Tensor};
use abreast_hal::backend::Settings;
use abreast_hal::{Command, Device, Error, Executable, MemoryKind, Queue};
use libtest_mimic::Failed;

use crate::case::{Case, Family};
use crate::symbolic::{generalized, other_symbols, resized};

/// Bytes on both sides of each tensor. As floats they are NaN, so reading them shows too.
const GUARD: usize = 72;
const GUARD_BYTE: u8 = 0xff;

/// All of a family's cases share two queues, so that each finds an arena full of stale values.
pub fn family(set: InstructionSet, family: Family, cases: u64) -> Result<(), Failed> {
    let queues = [queue(set, 1)?, queue(set, 3)?];
    for seed in 0..cases {
        let (case, graph) = build(family, seed)?;
        let queue = &queues[usize::from(seed % 3 > 0)];
        let verdict = judge(queue, &queue.device().compile(&graph)?, &graph, &case.inputs, case.tolerance);
        verdict.map_err(|fault| format!("seed {seed}: {fault}\n{graph}"))?;
    }
    Ok(())
}

/// Each case is compiled once with symbolic extents, and is checked at other values of them.
pub fn instances(family: Family, cases: u64) -> Result<(), Failed> {
    let queues = [queue(InstructionSet::Portable, 1)?, queue(InstructionSet::Amx, 3)?];
    let (mut served, mut refused) = (0, 0);
    for seed in 0..cases {
        let (mut case, graph) = build(family, seed)?;
        let graph = generalized(&graph, &mut case.random)?;
        let queue = &queues[usize::from(seed % 3 > 0)];
        let compiled = queue.device().compile(&graph)?;
        for symbols in [(); 2].map(|()| other_symbols(&graph, &mut case.random)) {
            let Some(executable) = compiled.instantiate(&symbols)? else {
                refused += 1;
                continue;
            };
            served += 1;
            let graph = graph.at(&symbols).ok_or("an instance of the executable is not one of its graph")?;
            let inputs = case.inputs.iter().zip(executable.inputs()).map(|(input, ty)| resized(input, ty));
            let verdict = judge(queue, &executable, &graph, &inputs.collect::<Result<Vec<_>, _>>()?, case.tolerance);
            verdict.map_err(|fault| format!("seed {seed} at {symbols:?}: {fault}\n{graph}"))?;
        }
    }
    if refused * 20 > served {
        return Err(format!("compiling split the family: it serves {served} instances, and not {refused}").into());
    }
    Ok(())
}

fn build(family: Family, seed: u64) -> Result<(Case, Graph), Error> {
    let mut case = Case::new(seed);
    let result = family(&mut case)?;
    case.escaping.push(result);
    let graph = std::mem::take(&mut case.builder).finish(&case.escaping)?;
    Ok((case, graph))
}

fn judge(
    queue: &Queue,
    executable: &Executable,
    graph: &Graph,
    inputs: &[Tensor],
    tolerance: (f64, f64),
) -> Result<(), String> {
    match (graph.evaluate(inputs), run(queue, executable, graph, inputs)) {
        (Ok(expected), Ok(actual)) => expected.iter().zip(&actual).try_for_each(|(e, a)| compare(e, a, tolerance)),
        (Err(expected), Err(Error::Graph(actual))) if expected.to_string() == actual.to_string() => Ok(()),
        (expected, actual) => Err(format!("expected {expected:?}, not {actual:?}")),
    }
}

fn queue(set: InstructionSet, threads: usize) -> Result<Queue, Error> {
    let mut settings = Settings::default();
    settings.threads = NonZeroUsize::new(threads);
    Device::list(&CpuBackend::capped_at(set), &settings)?[0].queue()
}

fn run(queue: &Queue, executable: &Executable, graph: &Graph, inputs: &[Tensor]) -> Result<Vec<Tensor>, Error> {
    let (mut guards, mut buffers) = (Vec::new(), Vec::new());
    for ty in executable.inputs().iter().chain(executable.outputs()) {
        let whole = queue.device().allocate(ty.bytes() + 2 * GUARD, MemoryKind::Device)?;
        whole.write(&vec![GUARD_BYTE; whole.len()])?;
        guards.extend([whole.view(0, GUARD)?, whole.view(GUARD + ty.bytes(), GUARD)?]);
        buffers.push(whole.view(GUARD, ty.bytes())?);
    }
    let outputs = buffers.split_off(inputs.len());
    buffers.iter().zip(inputs).try_for_each(|(buffer, input)| buffer.write(input.bytes()))?;
    let command =
        Command::Execute { executable: executable.clone(), inputs: buffers.clone(), outputs: outputs.clone() };
    queue.record(vec![command])?.run()?;

    for guard in guards {
        let mut bytes = [0; GUARD];
        guard.read(&mut bytes)?;
        assert_eq!(bytes, [GUARD_BYTE; GUARD], "a kernel wrote outside a tensor:\n{graph}");
    }
    for (buffer, input) in buffers.iter().zip(inputs) {
        assert_eq!(&buffer.to_tensor(input.ty())?, input, "a kernel wrote to an input:\n{graph}");
    }
    outputs.iter().zip(executable.outputs()).map(|(buffer, ty)| buffer.to_tensor(ty)).collect()
}

fn compare(expected: &Tensor, actual: &Tensor, (of_own, of_greatest): (f64, f64)) -> Result<(), String> {
    if !expected.dtype().is_float() {
        return if expected == actual { Ok(()) } else { Err(format!("expected {expected:?}, not {actual:?}")) };
    }
    let values = |tensor: &Tensor| tensor.to_wide::<f64>().map_err(|error| error.to_string());
    let (expected, actual) = (values(expected)?, values(actual)?);
    let greatest =
        expected.iter().filter(|value| value.is_finite()).fold(0.0, |greatest, value| value.abs().max(greatest));
    let floor = (of_greatest * greatest).max(f32::MIN_POSITIVE.into());
    for (index, (e, a)) in expected.into_iter().zip(actual).enumerate() {
        let is_close = e.is_finite() && (e - a).abs() <= of_own * e.abs() + floor;
        if !(is_close || e == a || (e.is_nan() && a.is_nan())) {
            return Err(format!("element {index} is {a:e}, not {e:e}"));
        }
    }
    Ok(())
}

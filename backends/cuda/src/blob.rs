//! This back end's share of a native blob: each operation's method by name, and then their kernels.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use abreast_hal::{Error, Result};

use crate::driver::Gpu;
use crate::operation::Operation;
use crate::ops::Method;
use crate::program::Program;

pub(crate) fn export(gpu: &Gpu, operations: &[&Operation]) -> Result<Vec<Vec<u8>>> {
    // Read once, since a run on another thread may be settling them.
    let methods: Vec<_> = operations.iter().map(|operation| operation.method().clone()).collect();
    let name = |(operation, method): (&&Operation, &Arc<dyn Method>)| {
        if Arc::ptr_eq(method, operation.usual_method()) { Vec::new() } else { method.name().into_bytes() }
    };
    let mut parts: Vec<_> = operations.iter().zip(&methods).map(name).collect();
    let programs = programs(operations, &methods);
    gpu.compiler.prepare(programs.iter().cloned());
    for program in &programs {
        parts.push([&digest(program)[..], &gpu.compiler.binary(program)?].concat());
    }
    Ok(parts)
}

pub(crate) fn import(gpu: &Gpu, operations: &[&Operation], parts: &[&[u8]]) -> Result<()> {
    let mismatch = || Error::InvalidArgument("the blob is for another graph, or another model of GPU".into());
    let (names, kernels) = parts.split_at_checked(operations.len()).ok_or_else(mismatch)?;
    let named = |(operation, &name): (&&Operation, &&[u8])| match name {
        [] => Some(operation.usual_method().clone()),
        _ => operation.open_problem()?.methods(&gpu.limits).into_iter().find(|rival| rival.name().as_bytes() == name),
    };
    let methods: Vec<_> = operations.iter().zip(names).map(named).collect::<Option<_>>().ok_or_else(mismatch)?;
    let binaries: HashMap<_, _> = kernels.iter().filter_map(|kernel| kernel.split_first_chunk()).collect();
    for program in programs(operations, &methods) {
        gpu.compiler.adopt(&program, binaries.get(&digest(&program)).ok_or_else(mismatch)?)?;
    }
    for (operation, method) in operations.iter().zip(methods) {
        let is_allowed = gpu.options.libraries || !method.needs_library();
        operation.settle(if is_allowed { method } else { operation.usual_method().clone() });
    }
    Ok(())
}

/// Each once. Where a library is chosen, the usual method comes along for a machine that lacks it.
fn programs(operations: &[&Operation], methods: &[Arc<dyn Method>]) -> Vec<Program> {
    let mut programs = Vec::new();
    for (operation, method) in operations.iter().zip(methods) {
        programs.push(method.program());
        programs.extend(method.needs_library().then(|| operation.usual_method().program()));
    }
    let mut seen = HashSet::new();
    programs.retain(|program| seen.insert(program.clone()));
    programs
}

fn digest(program: &Program) -> [u8; blake3::OUT_LEN] {
    blake3::hash(program.text().as_bytes()).into()
}

//! This back end's share of a native blob: the operations' methods, then the programs' digests and binaries.

use abreast_hal::{Error, Result};

use crate::driver::Gpu;
use crate::operation::Operation;
use crate::ops::Method;
use crate::program::Program;

pub(crate) fn export(gpu: &Gpu, operations: &[&Operation]) -> Result<Vec<Vec<u8>>> {
    let methods: Vec<Method> = operations.iter().map(|operation| operation.method()).collect();
    let programs = distinct_programs(gpu, operations, &methods);
    gpu.prepare(programs.iter().cloned())?;
    let names = methods.iter().map(|method| Ok(method.to_string().into_bytes()));
    let binaries = programs.iter().map(|program| Ok(gpu.library.get(gpu.context()?, program, None)?.binary.clone()));
    let digests = programs.iter().map(|program| Ok(digest(program).to_vec()));
    names.chain(digests).chain(binaries).collect()
}

pub(crate) fn import(gpu: &Gpu, operations: &[&Operation], parts: &[&[u8]]) -> Result<()> {
    let mismatch = || Error::InvalidArgument("the blob is for another graph, or another version of Abreast".into());
    let (names, rest) = parts.split_at_checked(operations.len()).ok_or_else(mismatch)?;
    let named = |(operation, name): (&&Operation, &&[u8])| {
        operation.problem.methods(&gpu.limits).into_iter().find(|rival| rival.to_string().as_bytes() == *name)
    };
    let methods: Vec<Method> = operations.iter().zip(names).map(named).collect::<Option<_>>().ok_or_else(mismatch)?;
    let programs = distinct_programs(gpu, operations, &methods);
    let (digests, binaries) = rest.split_at(rest.len() / 2);
    if !programs.iter().map(digest).eq(digests.iter().copied()) {
        return Err(mismatch());
    }
    for (program, binary) in programs.iter().zip(binaries) {
        gpu.library.get(gpu.context()?, program, Some(binary))?;
    }
    operations.iter().zip(methods).for_each(|(operation, method)| operation.settle(method));
    Ok(())
}

/// In order of first use.
fn distinct_programs(gpu: &Gpu, operations: &[&Operation], methods: &[Method]) -> Vec<Program> {
    let mut programs = Vec::new();
    for program in operations.iter().zip(methods).map(|(operation, &method)| operation.program(method, &gpu.limits)) {
        if !programs.contains(&program) {
            programs.push(program);
        }
    }
    programs
}

fn digest(program: &Program) -> [u8; blake3::OUT_LEN] {
    blake3::hash(program.text().as_bytes()).into()
}

//! A compiled graph.

use std::sync::{Arc, OnceLock};

use abreast_graph::{DataType, Graph, Origin};
use abreast_hal::backend::RawExecutable;
use abreast_hal::{Buffer, Error, Result, StepTime};
use parking_lot::Mutex;

use crate::compiler::Compiler;
use crate::lower::{Argument, Lowered, lower};
use crate::native::{NativeArgument, NativeGraph};
use crate::profile;

/// The driver's layouts in which the axes are not in the order that they were declared.
const PERMUTED_LAYOUTS: [u32; 3] = [0x02, 0x04, 0xc2];

/// A driver's graph, and how its arguments are the network's.
pub struct Program {
    pub native: NativeGraph,
    pub lowered: Arc<Lowered>,
    /// For each of the driver's arguments, a position among the network's.
    order: Vec<usize>,
    /// Held during a profile.
    pub profiling: Mutex<()>,
}

impl Program {
    /// Checks that the graph takes what the network declares: nothing else keeps the NPU inside the buffers.
    fn new(compiler: &Compiler, native: NativeGraph, lowered: Arc<Lowered>) -> Result<Arc<Self>> {
        let declared = &lowered.arguments;
        let mismatch = |problem: String| Error::Compile { log: format!("the blob is not this graph's: {problem}") };
        if native.arguments.len() != declared.len() {
            return Err(mismatch(format!("it has {} arguments, not {}", native.arguments.len(), declared.len())));
        }
        let by_name = |actual: &NativeArgument| declared.iter().position(|argument| argument.name == actual.name);
        let mut order = Vec::new();
        for (index, actual) in native.arguments.iter().enumerate() {
            let position = if compiler.keeps_argument_order() { Some(index) } else { by_name(actual) };
            let position = position.filter(|position| !order.contains(position) && suits(actual, &declared[*position]));
            order.push(position.ok_or_else(|| {
                let NativeArgument { name, precision, layout, dims, .. } = actual;
                mismatch(format!("argument {name:?} has shape {dims:?}, precision {precision} and layout {layout}"))
            })?);
        }
        Ok(Arc::new(Self { native, lowered, order, profiling: Mutex::new(()) }))
    }

    /// In the driver's order.
    pub fn arguments(&self) -> impl Iterator<Item = &Argument> {
        self.order.iter().map(|&position| &self.lowered.arguments[position])
    }
}

fn suits(actual: &NativeArgument, declared: &Argument) -> bool {
    let precisions: &[u32] = match declared.ty.dtype {
        DataType::F32 => &[0x01],
        DataType::F16 => &[0x02],
        DataType::U8 => &[0x04],
        DataType::I32 => &[0x05],
        DataType::I8 => &[0x07],
        DataType::I64 => &[0x11],
        // Some compilers report truth values as bytes.
        DataType::Bool => &[0x0e, 0x04],
        _ => &[],
    };
    let actual_extents = actual.dims.iter().map(|&extent| extent as usize).filter(|&extent| extent != 1);
    let extents: Vec<usize> = declared.ty.shape.iter().copied().filter(|&extent| extent != 1).collect();
    // A driver that works the layout out from strides can't tell the orders apart where they are the same.
    let channels = declared.ty.shape.get(1).copied().unwrap_or(1);
    let order_matters = channels > 1 && declared.ty.shape.iter().skip(2).product::<usize>() > 1;
    actual.is_output == declared.is_output()
        && precisions.contains(&actual.precision)
        && actual_extents.eq(extents)
        && !(order_matters && PERMUTED_LAYOUTS.contains(&actual.layout))
}

pub struct Executable {
    /// `None` if every output is empty, which the compiler is never shown.
    pub program: Option<Arc<Program>>,
    /// Timing layers takes a blob of its own, which is compiled when it is first wanted.
    profiled: OnceLock<Result<Arc<Program>>>,
    origins: Vec<Origin>,
    compiler: Arc<Compiler>,
}

impl Executable {
    pub fn compile(compiler: &Arc<Compiler>, graph: &Graph) -> Result<Self> {
        Self::new(compiler, graph, |lowered| compiler.build(lowered, false))
    }

    /// `exported` is the driver's blob and then its checksum, since the driver trusts what it loads.
    pub fn import(compiler: &Arc<Compiler>, graph: &Graph, exported: &[u8]) -> Result<Self> {
        match exported.split_last_chunk() {
            Some((blob, checksum)) if blake3::hash(blob) == *checksum => {
                Self::new(compiler, graph, |_| compiler.load(blob))
            }
            _ => Err(Error::InvalidArgument("the blob is damaged, or is not from this back end".into())),
        }
    }

    fn new(
        compiler: &Arc<Compiler>,
        graph: &Graph,
        make: impl FnOnce(&Lowered) -> Result<NativeGraph>,
    ) -> Result<Self> {
        let lowered = Arc::new(lower(graph)?);
        let program = match lowered.arguments.is_empty() {
            true => None,
            false => Some(Program::new(compiler, make(&lowered)?, lowered)?),
        };
        let origins = graph.nodes().iter().map(|node| node.origin.clone()).collect();
        Ok(Self { program, profiled: OnceLock::new(), origins, compiler: compiler.clone() })
    }
}

impl RawExecutable for Executable {
    fn profile(&self, inputs: &[Buffer], outputs: &[Buffer]) -> Result<Vec<StepTime>> {
        let Some(Program { lowered, .. }) = self.program.as_deref() else { return Ok(Vec::new()) };
        let compile = || Program::new(&self.compiler, self.compiler.build(lowered, true)?, lowered.clone());
        let program = || self.profiled.get_or_init(compile).clone();
        profile::time_layers(&self.compiler.context, program, &self.origins, inputs, outputs)
    }

    fn export(&self) -> Result<Vec<u8>> {
        let seal = |blob: &[u8]| [blob, blake3::hash(blob).as_bytes()].concat();
        self.program.as_ref().map_or_else(|| Ok(seal(&[])), |program| program.native.with_blob(seal))
    }

    fn build_log(&self) -> String {
        self.program.as_ref().map(|program| program.native.log.clone()).unwrap_or_default()
    }

    fn evict(&self) -> Result<()> {
        let profiled = self.profiled.get().and_then(|program| program.as_ref().ok());
        self.program.iter().chain(profiled).try_for_each(|program| program.native.evict())
    }
}

//! Imports a model, binds it to its declared shapes, simplifies it, and runs it on the reference if it is small.
#![no_main]

#[path = "../../tests/reliability/mutate.rs"]
mod mutate;

use std::sync::Arc;

use abreast_graph::{
    Engine, Error, Graph, Interpreter, Node, Port, Program, Result, Source, Tensor, TensorType, Value, rewrite,
};
use libfuzzer_sys::{fuzz_crossover, fuzz_mutator, fuzz_target, fuzzer_mutate};

/// A model may rightly take long over tensors larger than this.
const MAX_ELEMENTS: usize = 4096;

struct Small;

impl Engine for Small {
    type Plan = Graph;
    type Error = Error;

    fn prepare(&mut self, graph: Graph, _: &[Arc<Source>]) -> Result<Graph> {
        if graph.nodes().len() > 2000 || graph.nodes().iter().any(|node| is_large(&graph, node)) {
            return Err(Error::Unsupported("a large graph".into()));
        }
        let graph = rewrite::simplify(graph, &rewrite::standard())?;
        let _ = rewrite::to_half_precision(&graph);
        Ok(graph)
    }

    fn execute(&mut self, graph: &Arc<Graph>, inputs: &[Tensor]) -> Result<Vec<Tensor>> {
        graph.evaluate(inputs)
    }
}

fn is_large(graph: &Graph, node: &Node) -> bool {
    node.inputs.iter().chain([&node.output]).any(|&value| graph.ty(value).elements() > MAX_ELEMENTS)
}

fn made_up(port: &Port) -> Option<Value> {
    let shape: Vec<usize> = port.shape.iter().flatten().map(|dim| dim.fixed().unwrap_or(2)).collect();
    let ty = Some(TensorType::new(port.dtype?, shape)).filter(|ty| ty.elements() <= MAX_ELEMENTS)?;
    let values: Vec<f64> = (0..ty.elements()).map(|index| (index % 3) as f64).collect();
    let tensor = Tensor::from_wide(ty, &values).ok()?;
    Some(if port.sequence { Value::Sequence(vec![tensor; 2]) } else { tensor.into() })
}

fuzz_target!(|bytes: &[u8]| {
    let Ok(program) = Program::from_bytes(bytes) else { return };
    let Some(inputs) = program.inputs().iter().map(made_up).collect() else { return };
    let _ = Interpreter::new(Arc::new(program)).with_loop_limit(200).run(&mut Small, inputs);
});

fn write_mutant(model: &[u8], donor: &[u8], seed: u32, room: &mut [u8]) -> Option<usize> {
    let mutant = mutate::mutate(model, donor, &mut fastrand::Rng::with_seed(seed.into()))?;
    room.get_mut(..mutant.len())?.copy_from_slice(&mutant);
    Some(mutant.len())
}

fuzz_mutator!(|data: &mut [u8], size: usize, most: usize, seed: u32| {
    let model = data[..size].to_vec();
    let by_fields = (seed % 4 > 0).then(|| write_mutant(&model, &model, seed, &mut data[..most])).flatten();
    by_fields.unwrap_or_else(|| fuzzer_mutate(data, size, most))
});

fuzz_crossover!(|model: &[u8], donor: &[u8], room: &mut [u8], seed: u32| {
    write_mutant(model, donor, seed, room).unwrap_or(0)
});

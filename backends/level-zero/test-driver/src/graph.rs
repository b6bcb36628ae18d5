//! Graphs: creation, arguments, initialisation and execution.

use std::cell::RefCell;
use std::sync::Mutex;
use std::sync::atomic::{AtomicBool, AtomicU32, Ordering};

use crate::commands::{self, Command};
use crate::compiler::{self, Refusal, Request};
use crate::device::Context;
use crate::model::{Model, Port};
use crate::objects::{self, DEVICE, Handle};
use crate::{INVALID_ARGUMENT, INVALID_NATIVE_BINARY, NULL_HANDLE, PAGE, Pointer, Status, UNINITIALIZED};
use crate::{UNSUPPORTED_ALIGNMENT, entry_points, give, pose, profiling, require};

thread_local! {
    static LAST_LOG: RefCell<String> = const { RefCell::new(String::new()) };
}

struct Log(String);

pub struct Graph {
    model: Model,
    /// In the order in which the driver reports them: whether each is an output, and its position in the model.
    arguments: Vec<(bool, usize)>,
    values: Mutex<Vec<Pointer>>,
    blob: Vec<u8>,
    /// The application's copy, which must stay.
    borrowed: Option<Pointer>,
    pub is_profiled: bool,
    takes_strides: bool,
    stages_done: AtomicU32,
    is_resident: AtomicBool,
}

impl Graph {
    fn new(request: &Request) -> Result<Self, Refusal> {
        let (start, size) = (request.input.as_ptr() as usize, request.input.len());
        if request.flags & 4 != 0 && !(start.is_multiple_of(PAGE) && size.is_multiple_of(PAGE)) {
            return Err((UNSUPPORTED_ALIGNMENT, String::new()));
        }
        let blob = if request.is_blob { request.input.to_vec() } else { compiler::compile(request)? };
        let (model, build_flags) = compiler::load(&blob).ok_or((INVALID_NATIVE_BINARY, "not a blob".to_owned()))?;
        let mut arguments = Vec::new();
        for (is_output, count) in [(false, model.inputs().len()), (true, model.outputs().len())] {
            let position = |index| if pose::names_arguments() { count - 1 - index } else { index };
            arguments.extend((0..count).map(|index| (is_output, position(index))));
        }
        Ok(Self {
            values: Mutex::new(vec![Pointer(0); arguments.len()]),
            arguments,
            model,
            blob,
            borrowed: request.is_blob.then_some(Pointer(start)),
            is_profiled: build_flags.contains("PERF_COUNT=\"YES\""),
            takes_strides: build_flags.contains("NPU_ENABLE_STRIDES_FOR"),
            stages_done: AtomicU32::new(0),
            is_resident: AtomicBool::new(true),
        })
    }

    fn port(&self, index: u32) -> Status<&Port> {
        let &(is_output, position) = self.arguments.get(index as usize).ok_or(INVALID_ARGUMENT)?;
        Ok(if is_output { self.model.outputs()[position] } else { self.model.inputs()[position] })
    }

    pub fn resident_bytes(&self) -> usize {
        if self.is_resident.load(Ordering::Relaxed) { self.blob.len() } else { 0 }
    }

    pub fn finish_stage(&self, stage: u32) {
        self.stages_done.fetch_or(stage, Ordering::Relaxed);
    }

    /// Whether each argument is set, and lies in the context's memory.
    pub fn accepts(&self, context: &Context, values: &[Pointer]) -> bool {
        (0..).zip(values).all(|(index, &value)| self.port(index).is_ok_and(|port| context.holds(value, port.bytes())))
    }

    pub fn execute(&self, values: &[Pointer], profile: Handle) {
        assert_eq!(self.stages_done.load(Ordering::Relaxed), pose::stages(), "a graph runs before it is initialised");
        assert!(self.borrowed.is_none_or(|blob| blob.bytes(4) == &self.blob[..4]), "a graph's blob has been freed");
        assert!(values.iter().all(|value| value.0.is_multiple_of(64)), "an argument is not aligned");
        self.is_resident.store(true, Ordering::Relaxed);
        let mut in_model_order: Vec<_> = self.arguments.iter().zip(values).collect();
        in_model_order.sort();
        let values: Vec<Pointer> = in_model_order.into_iter().map(|(_, &value)| value).collect();
        let times = self.model.run(&values);
        if self.is_profiled {
            profiling::store(profile, &times);
        }
    }

    fn describe_argument(&self, index: u32, properties: Pointer) -> Status {
        let port = self.port(index)?;
        let precisions = [("FP32", 1), ("FP16", 2), ("U8", 4), ("BOOL", 4), ("I32", 5), ("I8", 7), ("I64", 0x11u32)];
        let precision = precisions.iter().find(|(name, _)| *name == port.precision).map_or(0, |(_, code)| *code);
        let layout = [0u32, 0x60, 0xc1, 0x80, 1, 3][port.shape.len()];
        properties.set_text(16, &port.layer);
        properties.set(272, u32::from(self.arguments[index as usize].0));
        properties
            .set(276, std::array::from_fn::<u32, 5, _>(|axis| port.shape.get(axis).map_or(1, |&extent| extent as u32)));
        properties.set(296, [precision, layout, precision, layout]);
        if let Some(strides) = properties.next() {
            assert!(pose::minor() >= 15, "strides are newer than the driver");
            strides.tagged(9).set(16, u8::from(self.takes_strides));
        }
        Ok(())
    }

    fn set_value(&self, index: u32, value: Pointer) -> Status {
        *self.values.lock().unwrap().get_mut(index as usize).ok_or(INVALID_ARGUMENT)? = value;
        Ok(())
    }
}

fn create(context: Handle, device: Handle, request: &Request, target: Pointer, log_target: Pointer) -> Status {
    assert_eq!(device, DEVICE);
    let graph = Graph::new(request);
    let log = graph.as_ref().map_or_else(|(_, log)| log.clone(), |graph| format!("{} bytes of blob", graph.blob.len()));
    LAST_LOG.set(log.clone());
    if !log_target.is_null() {
        objects::create(context, Log(log), log_target)?;
    }
    objects::create(context, graph.map_err(|(code, _)| code)?, target)
}

fn describe(graph: Handle, properties: Pointer, fields: usize) -> Status {
    let graph = objects::get::<Graph>(graph);
    let origin = if graph.borrowed.is_some() { 4 } else { 2 };
    let values = [graph.arguments.len() as u32, pose::stages(), origin | u32::from(graph.is_profiled) << 4];
    (0..fields).for_each(|field| properties.set(16 + 4 * field, values[field]));
    Ok(())
}

entry_points! {
    fn create_graph(context: Handle, device: Handle, desc: Pointer, target: Pointer) {
        create(context, device, &Request::read(desc, false), target, Pointer(0))
    }

    fn create_graph_2(context: Handle, device: Handle, desc: Pointer, target: Pointer) {
        create(context, device, &Request::read(desc, true), target, Pointer(0))
    }

    fn create_graph_3(context: Handle, device: Handle, desc: Pointer, target: Pointer, log: Pointer) {
        create(context, device, &Request::read(desc, true), target, log)
    }

    fn destroy_graph(graph: Handle) {
        objects::destroy::<Graph>(graph)
    }

    fn last_log(_: Handle, size: Pointer, target: Pointer) {
        LAST_LOG.with_borrow(|log| give::<u32>(size, target, format!("{log}\0").as_bytes()))
    }

    fn read_log(log: Handle, size: Pointer, target: Pointer) {
        give::<u32>(size, target, format!("{}\0", objects::get::<Log>(log).0).as_bytes())
    }

    fn destroy_log(log: Handle) {
        objects::destroy::<Log>(log)
    }

    fn properties(graph: Handle, properties: Pointer) {
        describe(graph, properties.tagged(3), 1)
    }

    fn properties_2(graph: Handle, properties: Pointer) {
        describe(graph, properties.tagged(0x10), 2)
    }

    fn properties_3(graph: Handle, properties: Pointer) {
        describe(graph, properties.tagged(0x11), 3)
    }

    fn argument(graph: Handle, index: u32, properties: Pointer) {
        objects::get::<Graph>(graph).describe_argument(index, properties.tagged(4))
    }

    fn argument_3(graph: Handle, index: u32, properties: Pointer) {
        let graph = objects::get::<Graph>(graph);
        properties.tagged(0xd).at(16).bytes(8760).fill(0);
        properties.set(320, graph.port(index)?.shape.len() as u32);
        graph.describe_argument(index, properties)
    }

    fn set_argument(graph: Handle, index: u32, value: Pointer) {
        objects::get::<Graph>(graph).set_value(index, value)
    }

    fn set_argument_2(graph: Handle, index: u32, value: Pointer) {
        let graph = objects::get::<Graph>(graph);
        if let Some(strides) = value.tagged(0xa).next() {
            require(graph.takes_strides, INVALID_ARGUMENT)?;
            let shape = &graph.port(index)?.shape;
            let dense = (0..shape.len()).map(|inner| shape.iter().rev().take(inner).product::<usize>() as u32);
            assert!(dense.eq(strides.tagged(0xb).get::<[u32; 5]>(16).into_iter().take(shape.len())), "strides are not dense");
        }
        graph.set_value(index, value.get(16))
    }

    fn initialize(graph: Handle) {
        objects::get::<Graph>(graph).finish_stage(2);
        Ok(())
    }

    fn append_initialize(list: Handle, graph: Handle, _: Handle, _: u32, _: Pointer) {
        commands::append(list, Command::Initialize { graph })
    }

    fn append_execute(list: Handle, graph: Handle, profile: Handle, _: Handle, _: u32, _: Pointer) {
        let object = objects::get::<Graph>(graph);
        let arguments = object.values.lock().unwrap().clone();
        require(!object.is_profiled || profile != 0, NULL_HANDLE)?;
        require(object.accepts(&objects::get(objects::parent(list)), &arguments), UNINITIALIZED)?;
        commands::append(list, Command::Execute { graph, arguments, profile })
    }

    fn copy_blob(graph: Handle, size: Pointer, target: Pointer) {
        give::<usize>(size, target, &objects::get::<Graph>(graph).blob)
    }

    fn view_blob(graph: Handle, size: Pointer, target: Pointer) {
        let graph = objects::get::<Graph>(graph);
        size.set(0, graph.blob.len());
        target.set(0, graph.blob.as_ptr());
        Ok(())
    }

    fn evict(graph: Handle) {
        objects::get::<Graph>(graph).is_resident.store(false, Ordering::Relaxed);
        Ok(())
    }
}

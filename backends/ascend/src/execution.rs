//! One execution of a model, recorded with its buffers.
#![allow(unsafe_code)]

use std::sync::Arc;

use abreast_graph::TensorType;
use abreast_hal::{Buffer, Error, Result};

use crate::context::Context;
use crate::graph::Program;
use crate::memory::{Memory, Span, padded};
use crate::stream::{Event, Stream, Transfer};
use crate::sys::{self, ACL_FORMAT_ND, aclDataBuffer, aclTensorDesc, aclmdlDataset, call};

pub struct Execution {
    inputs: Dataset,
    outputs: Dataset,
    before: Vec<Transfer>,
    after: Vec<Transfer>,
    /// What the model uses in place of buffers that don't suit it.
    staging: Vec<Memory>,
    /// Where the model says which of its indices were bad, if it checks any.
    pub faults: Option<Span>,
    pub program: Arc<Program>,
}

impl Execution {
    pub fn record(program: Arc<Program>, inputs: &[Buffer], outputs: &[Buffer]) -> Result<Self> {
        let context = &program.build.model.context;
        let (signature, [input_slots, output_slots]) = (&program.signature, &program.slots);
        let is_ranged = signature.batches.is_some();
        let mut this = Self {
            inputs: Dataset::new(context)?,
            outputs: Dataset::new(context)?,
            before: Vec::new(),
            after: Vec::new(),
            staging: Vec::new(),
            faults: None,
            program: program.clone(),
        };
        for slot in input_slots {
            let argument = &signature.inputs[slot.argument];
            let mut span = Span::of(&inputs[argument.position])?;
            if !span.is_aligned() || slot.bytes > span.len {
                let staging = this.stage(slot.bytes.max(span.len))?;
                this.before.push(Transfer::new(context, span, staging.part(0, span.len))?);
                span = staging;
            }
            this.inputs.add(span, is_ranged.then_some(&argument.ty))?;
        }
        for slot in output_slots {
            let argument = &signature.outputs[slot.argument];
            let len = argument.ty.bytes();
            let room = slot.bytes.max(if is_ranged { padded(len) } else { len });
            let Some(buffer) = outputs.get(argument.position) else {
                let staging = this.stage(room)?;
                this.faults = Some(staging.part(0, len));
                this.outputs.add(staging, None)?;
                continue;
            };
            let mut span = Span::of(buffer)?;
            if !span.is_aligned() || room > len || !Memory::ends_with(buffer)? {
                let staging = this.stage(room)?;
                this.after.push(Transfer::new(context, staging.part(0, len), span)?);
                span = staging;
            }
            this.outputs.add(span, None)?;
        }
        Ok(this)
    }

    fn stage(&mut self, bytes: usize) -> Result<Span> {
        let memory = Memory::new(&self.inputs.context, bytes)?;
        let span = memory.whole;
        self.staging.push(memory);
        Ok(span)
    }

    /// # Safety
    /// This, its buffers and `held` live until the stream has passed this point. It goes on no other stream.
    pub unsafe fn enqueue(&self, stream: &Stream, held: &mut Vec<Arc<Event>>) -> Result<()> {
        // SAFETY: the caller's promise, and `record` followed the model's slots.
        unsafe {
            self.before.iter().try_for_each(|transfer| transfer.enqueue(stream))?;
            self.program.build.model.enqueue(stream, [self.inputs.handle, self.outputs.handle], held)?;
            self.after.iter().try_for_each(|transfer| transfer.enqueue(stream))
        }
    }
}

/// A model's inputs, or its outputs.
struct Dataset {
    handle: *mut aclmdlDataset,
    buffers: Vec<*mut aclDataBuffer>,
    shapes: Vec<*mut aclTensorDesc>,
    context: Arc<Context>,
}

// SAFETY: these are plain objects on the host's heap, which belong to no thread.
unsafe impl Send for Dataset {}

impl Dataset {
    fn new(context: &Arc<Context>) -> Result<Self> {
        // SAFETY: it takes nothing.
        let handle = sys::created("aclmdlCreateDataset", unsafe { (context.enter()?.aclmdlCreateDataset)() })?;
        Ok(Self { handle, buffers: Vec::new(), shapes: Vec::new(), context: context.clone() })
    }

    /// `actual` is for an input whose shape the model leaves open.
    fn add(&mut self, span: Span, actual: Option<&TensorType>) -> Result<()> {
        let api = self.context.enter()?;
        // SAFETY: the dataset is live, and holds each object from the moment that it is made.
        unsafe {
            let buffer = sys::created("aclCreateDataBuffer", (api.aclCreateDataBuffer)(span.start, span.len))?;
            self.buffers.push(buffer);
            call!(api.aclmdlAddDatasetBuffer(self.handle, buffer))?;
            let Some(ty) = actual else { return Ok(()) };
            let dtype = sys::data_type(ty.dtype).ok_or_else(|| Error::Unsupported(ty.dtype.to_string()))?;
            let dims: Vec<i64> = ty.shape.iter().map(|&extent| extent as i64).collect();
            let shape = (api.aclCreateTensorDesc)(dtype, dims.len() as i32, dims.as_ptr(), ACL_FORMAT_ND);
            self.shapes.push(sys::created("aclCreateTensorDesc", shape)?);
            Ok(call!(api.aclmdlSetDatasetTensorDesc(self.handle, shape, self.buffers.len() - 1))?)
        }
    }
}

impl Drop for Dataset {
    fn drop(&mut self) {
        // SAFETY: each object is live, and no run that uses it is queued.
        self.context.release(|api| unsafe {
            self.shapes.iter().for_each(|&shape| (api.aclDestroyTensorDesc)(shape));
            self.buffers.iter().try_for_each(|&buffer| call!(api.aclDestroyDataBuffer(buffer)))?;
            call!(api.aclmdlDestroyDataset(self.handle))
        });
    }
}

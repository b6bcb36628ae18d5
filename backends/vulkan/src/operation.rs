//! A step of this back end's own in an executable, and the method that it runs by.

use std::sync::atomic::{AtomicUsize, Ordering};

use abreast_hal::{Error, Result};
use abreast_kernels::{Binding, Region};
use parking_lot::Mutex;

use crate::driver::Gpu;
use crate::ops::{Limits, Method, Problem};
use crate::program::Program;
use crate::step::Dispatch;

pub(crate) struct Operation {
    pub problem: Box<dyn Problem>,
    choice: Mutex<Choice>,
    runs: AtomicUsize,
}

#[derive(Clone, Copy)]
struct Choice {
    method: Method,
    is_final: bool,
}

impl Operation {
    pub fn new(problem: Box<dyn Problem>, method: Method, is_final: bool) -> Self {
        Self { problem, choice: Mutex::new(Choice { method, is_final }), runs: 0.into() }
    }

    pub fn method(&self) -> Method {
        self.choice.lock().method
    }

    pub fn is_settled(&self) -> bool {
        self.choice.lock().is_final
    }

    pub fn settle(&self, method: Method) {
        *self.choice.lock() = Choice { method, is_final: true };
    }

    /// Counts a run, whichever command list it is in, and gives its number, from 1.
    pub fn count_run(&self) -> usize {
        self.runs.fetch_add(1, Ordering::Relaxed) + 1
    }

    /// Takes the rival whose turn this run is.
    #[cfg(test)]
    pub fn rotate(&self, limits: &Limits) {
        let (rivals, mut choice) = (self.problem.methods(limits), self.choice.lock());
        if !choice.is_final {
            choice.method = rivals[self.runs.load(Ordering::Relaxed) % rivals.len()];
        }
    }

    pub fn program(&self, method: Method, limits: &Limits) -> Program {
        self.problem.program(method, limits)
    }

    pub fn dispatch(&self, gpu: &Gpu, method: Method, bindings: &[Binding<Gpu>]) -> Result<Dispatch> {
        // A binding runs to the end of its storage, but what the shader reads is within a descriptor's range.
        let in_range = |Binding { region, writes }: &Binding<Gpu>| Binding {
            region: Region { len: region.len.min(gpu.limits.buffer_range), ..region.clone() },
            writes: *writes,
        };
        let built = gpu.library.get(gpu.context()?, &self.program(method, &gpu.limits), None)?;
        let address = |Binding { region, .. }: &Binding<Gpu>| -> Result<u64> {
            let start =
                region.memory.buffer()?.address().ok_or_else(|| Error::Unsupported("buffer addresses".into()))?;
            Ok(start + region.offset as u64)
        };
        let parameters = self.problem.parameters([address(&bindings[0])?, address(&bindings[1])?]);
        Ok(Dispatch {
            pipeline: built.pipeline.clone(),
            groups: self.problem.groups(method).map(|count| count as u32),
            bindings: bindings.iter().map(in_range).collect(),
            parameters: bytemuck::cast_slice(&parameters).to_vec(),
        })
    }
}

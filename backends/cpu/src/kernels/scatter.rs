//! Replacing elements by index. The result starts as a copy of the data, unless it is the data's own memory.

use super::copy::by_size;
use super::gather::Lookup;
use super::{Frame, Kernel, Machine, Outcome, Place, STREAMED, share};

/// Copies dense data to a scatter's result. An aliased output is at its input's address, and then there is nothing to do.
pub struct CopyUnlessAliased {
    pub machine: Machine,
    pub data: Place,
    pub output: Place,
    pub bytes: usize,
}

impl Kernel for CopyUnlessAliased {
    fn name(&self) -> &'static str {
        "copy"
    }

    fn tasks(&self) -> usize {
        self.machine.tasks_for(self.bytes / size_of::<f32>(), STREAMED)
    }

    fn is_needed(&self, frame: &Frame) -> bool {
        frame.read::<u8>(self.data) != frame.read(self.output)
    }

    unsafe fn run(&self, frame: &Frame, task: usize, _: *mut u8) -> Outcome {
        let (data, output) = (frame.read::<u8>(self.data), frame.write::<u8>(self.output));
        let part = share(self.bytes, self.tasks(), task);
        // SAFETY: both have that many bytes, and since the kernel is needed, they don't overlap.
        unsafe { output.add(part.start).copy_from_nonoverlapping(data.add(part.start), part.len()) };
        Ok(())
    }
}

/// Copies runs of dense updates into a dense result, in order, so that the last update of an element stays.
pub struct Scatter {
    pub lookup: Lookup,
    pub element_size: usize,
    pub updates: Place,
    pub output: Place,
}

impl Scatter {
    unsafe fn replace<T: Copy>(&self, frame: &Frame) -> Outcome {
        let (updates, output) = (frame.read::<T>(self.updates), frame.write::<T>(self.output));
        let (runs, length) = (0..self.lookup.runs(), self.lookup.length);
        // SAFETY: the frame is the one planned, and `for_each_run` gives only positions inside the result.
        unsafe {
            self.lookup.for_each_run(frame, runs, |run, position| match length {
                1 => *output.add(position) = *updates.add(run),
                _ => output.add(position).copy_from_nonoverlapping(updates.add(run * length), length),
            })
        }
    }
}

impl Kernel for Scatter {
    fn name(&self) -> &'static str {
        "scatter"
    }

    fn tasks(&self) -> usize {
        1
    }

    unsafe fn run(&self, frame: &Frame, _: usize, _: *mut u8) -> Outcome {
        // SAFETY: the caller's.
        unsafe { by_size!(self.element_size, T => self.replace::<T>(frame)) }
    }
}

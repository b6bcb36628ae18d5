//! Running on the caller's own tensors.

use abreast_hal::{Device, Error, Operand};

use super::increment::Increment;
use super::{Clause, require};
use crate::check::{Outcome, Verdict};

pub(super) const CLAUSES: &[Clause] = &[("executes_on_host_tensors_in_place", executes)];

fn executes(device: &Device) -> Verdict<()> {
    let queue = device.queue()?;
    // The first ends inside a word, and the second is long enough to be aligned to a cache line.
    for elements in [3, 5001] {
        let increment = Increment::new(device, elements)?;
        let run = |input, output| queue.execute_in_place(&increment.executable, &[input], &[output]);
        let (ten, buffer) = (increment.tensor(10)?, increment.buffer(0)?);
        if !device.runs_in_place() {
            let refusal = run(Operand::Tensor(&ten), None);
            require!(matches!(refusal, Err(Error::Unsupported(_))), "running in place gave {refusal:?}");
            return Err(Outcome::Unsupported("it doesn't run in place".into()));
        }
        require!(run(Operand::Tensor(&ten), None)? == [increment.tensor(11)?], "a tensor's result is wrong");
        require!(ten == increment.tensor(10)?, "the input was changed");
        require!(run(Operand::Tensor(&ten), Some(buffer.clone()))?.is_empty(), "a buffer's output was returned too");

        // It waits for another queue's work on its buffers.
        let list = increment.there_and_back(&device.queue()?, &buffer, 4)?;
        list.submit(&[])?;
        require!(run(Operand::Buffer(&buffer), None)? == [increment.tensor(20)?], "a buffer's result is wrong");

        let longer = Increment::new(device, elements + 1)?.tensor(0)?;
        for refusal in [run(Operand::Tensor(&longer), None), run(Operand::Buffer(&buffer), Some(buffer.clone()))] {
            require!(matches!(refusal, Err(Error::InvalidArgument(_))), "bad operands gave {refusal:?}");
        }
    }
    Ok(())
}

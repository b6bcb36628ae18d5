//! Running a graph so that a stray or missing write shows.

use abreast_graph::{Graph, Tensor, TensorType};
use abreast_hal::{Buffer, Command, Device, MemoryKind};

use crate::check::{Outcome, Verdict};

const GUARD_BYTES: usize = 256;
const GUARD: u8 = 0xa5;

/// A tensor's buffer, with guard bytes on both sides.
struct Guarded {
    whole: Buffer,
    tensor: Buffer,
}

impl Guarded {
    fn new(device: &Device, bytes: usize) -> Verdict<Self> {
        let whole = device.allocate(bytes + 2 * GUARD_BYTES, MemoryKind::Device)?;
        for start in [0, GUARD_BYTES + bytes] {
            whole.view(start, GUARD_BYTES)?.write(&[GUARD; GUARD_BYTES])?;
        }
        Ok(Self { tensor: whole.view(GUARD_BYTES, bytes)?, whole })
    }

    fn contents(&self, role: &str) -> Verdict<Vec<u8>> {
        let mut bytes = vec![0; self.whole.len()];
        self.whole.read(&mut bytes)?;
        let contents = bytes.drain(GUARD_BYTES..GUARD_BYTES + self.tensor.len()).collect();
        match bytes.iter().all(|&byte| byte == GUARD) {
            true => Ok(contents),
            false => Err(Outcome::Failed(format!("it wrote outside an {role}"))),
        }
    }
}

/// Runs a graph twice from one command list, over outputs filled with different bytes each time.
/// An element that is not written, or a race, makes the two runs differ.
pub(crate) fn run(device: &Device, graph: &Graph, inputs: &[Tensor]) -> Verdict<Vec<Tensor>> {
    let executable = device.compile(graph)?;
    let types: Vec<TensorType> = executable.outputs().to_vec();
    let given = inputs.iter().map(|input| Guarded::new(device, input.bytes().len())).collect::<Verdict<Vec<_>>>()?;
    given.iter().zip(inputs).try_for_each(|(guarded, input)| guarded.tensor.write(input.bytes()))?;
    let written = types.iter().map(|ty| Guarded::new(device, ty.bytes())).collect::<Verdict<Vec<_>>>()?;
    let buffers = |guarded: &[Guarded]| guarded.iter().map(|guarded| guarded.tensor.clone()).collect();
    let list = device.queue()?.record(vec![Command::Execute {
        executable,
        inputs: buffers(&given),
        outputs: buffers(&written),
    }])?;
    let run_over = |poison: u8| {
        written.iter().try_for_each(|output| output.tensor.write(&vec![poison; output.tensor.len()]))?;
        list.submit(&[])?.wait()?;
        written.iter().map(|output| output.contents("output")).collect::<Verdict<Vec<_>>>()
    };
    let results = run_over(0xff)?;
    if run_over(0x7b)? != results {
        return Err(Outcome::Failed(
            "a second run gave other bytes: an element is left unwritten, or there is a race".into(),
        ));
    }
    for (guarded, input) in given.iter().zip(inputs) {
        if guarded.contents("input")? != input.bytes() {
            return Err(Outcome::Failed("it changed an input".into()));
        }
    }
    let tensor = |(ty, bytes): (TensorType, Vec<u8>)| {
        let tensor = Tensor::from_bytes(ty, &bytes)?;
        if tensor.bytes() == bytes { Ok(tensor) } else { Err(Outcome::Failed("a bool is neither 0 nor 1".into())) }
    };
    types.into_iter().zip(results).map(tensor).collect()
}

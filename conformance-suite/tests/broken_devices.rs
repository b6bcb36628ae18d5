//! The suite passes a sound device, and catches each way of breaking it.

use std::sync::{Arc, Mutex};
use std::thread;
use std::time::Duration;

use abreast_conformance::{Check, Outcome, checks};
use abreast_graph::{DataType, Graph, NodeId, Tensor, f16};
use abreast_hal::backend::{Accelerator, RawBuffer, RawCommandList, RawExecutable, RawFence, RawQueue};
use abreast_hal::{
    Buffer, Caveat, Command, Device, DeviceId, DeviceInfo, DeviceKind, Error, MemoryKind, Result, Support,
};

#[derive(Clone, Copy, Debug, PartialEq)]
enum Fault {
    None,
    /// It also warns that it loses NaN, which is no excuse for that.
    WrongValue,
    UnwrittenElement,
    Overrun,
    EarlyFence,
    DeclinesAll,
    /// Its results pass through `f16`.
    Half,
    /// It gives zero for NaN.
    LosesNan {
        admits_it: bool,
    },
}

/// A stand-in that runs the reference, but for its fault.
struct StandIn(DeviceInfo, Fault);

struct Memory(Mutex<Vec<u8>>);

struct Compiled(Graph);

#[derive(Clone)]
struct Recorded(Vec<Command>, Fault);

struct Finished(Result<()>);

impl Accelerator for StandIn {
    fn info(&self) -> &DeviceInfo {
        &self.0
    }

    fn allocate(&self, bytes: usize, _kind: MemoryKind) -> Result<Box<dyn RawBuffer>> {
        if bytes > 1 << 30 {
            return Err(Error::OutOfMemory { requested: bytes });
        }
        // One spare byte, for the overrun.
        Ok(Box::new(Memory(Mutex::new(vec![0; bytes + 1]))))
    }

    fn supports(&self, _graph: &Graph, _node: NodeId) -> Support {
        if self.1 == Fault::DeclinesAll { Support::No("it is shy".into()) } else { Support::Yes }
    }

    fn caveats(&self, _graph: &Graph, _node: NodeId) -> Vec<Caveat> {
        match self.1 {
            Fault::LosesNan { admits_it: true } | Fault::WrongValue => vec![Caveat::LosesNan],
            _ => vec![Caveat::Other("NaN may be lost".into())],
        }
    }

    fn compile(&self, graph: &Graph) -> Result<Box<dyn RawExecutable>> {
        Ok(Box::new(Compiled(graph.clone())))
    }

    fn queue(&self) -> Result<Box<dyn RawQueue>> {
        Ok(Box::new(Recorded(Vec::new(), self.1)))
    }
}

impl RawBuffer for Memory {
    fn write(&self, offset: usize, data: &[u8]) -> Result<()> {
        self.0.lock().unwrap()[offset..][..data.len()].copy_from_slice(data);
        Ok(())
    }

    fn read(&self, offset: usize, data: &mut [u8]) -> Result<()> {
        data.copy_from_slice(&self.0.lock().unwrap()[offset..][..data.len()]);
        Ok(())
    }
}

impl RawExecutable for Compiled {}

impl RawQueue for Recorded {
    fn record(&mut self, commands: &[Command]) -> Result<Box<dyn RawCommandList>> {
        Ok(Box::new(Self(commands.to_vec(), self.1)))
    }
}

impl RawCommandList for Recorded {
    fn submit(&mut self) -> Result<Box<dyn RawFence>> {
        let list = self.clone();
        if self.1 == Fault::EarlyFence {
            thread::spawn(move || {
                thread::sleep(Duration::from_secs(2));
                list.execute()
            });
            return Ok(Box::new(Finished(Ok(()))));
        }
        Ok(Box::new(Finished(list.execute())))
    }
}

impl RawFence for Finished {
    fn wait(&self, _timeout: Option<Duration>) -> Result<()> {
        self.0.clone()
    }
}

fn load(buffer: &Buffer) -> Result<Vec<u8>> {
    let mut bytes = vec![0; buffer.len()];
    buffer.raw::<Memory>()?.read(buffer.offset(), &mut bytes).map(|()| bytes)
}

fn store(buffer: &Buffer, bytes: &[u8]) -> Result<()> {
    buffer.raw::<Memory>()?.write(buffer.offset(), bytes)
}

impl Recorded {
    fn execute(&self) -> Result<()> {
        self.0.iter().try_for_each(|command| match command {
            Command::Copy { from, to } => store(to, &load(from)?),
            Command::Fill { to, byte } => store(to, &vec![*byte; to.len()]),
            Command::Launch(_) => unreachable!("the stand-in compiles no kernels"),
            Command::Execute { executable, inputs, outputs } => {
                let tensor = |(ty, buffer): (&_, _)| Ok(Tensor::from_bytes(Clone::clone(ty), &load(buffer)?)?);
                let inputs = executable.inputs().iter().zip(inputs).map(tensor).collect::<Result<Vec<_>>>()?;
                let results = executable.raw::<Compiled>()?.0.evaluate(&inputs)?;
                outputs.iter().zip(results).try_for_each(|(buffer, result)| store(buffer, &self.spoil(&result)))
            }
        })
    }

    fn spoil(&self, result: &Tensor) -> Vec<u8> {
        let mut bytes = result.bytes().to_vec();
        let mut each_single = |change: fn(f32) -> f32| {
            for single in bytes.as_chunks_mut().0.iter_mut().filter(|_| result.dtype() == DataType::F32) {
                *single = change(f32::from_ne_bytes(*single)).to_ne_bytes();
            }
        };
        match self.1 {
            Fault::Half => each_single(|x| f16::from_f32(x).into()),
            Fault::LosesNan { .. } => each_single(|x| if x.is_nan() { 0.0 } else { x }),
            // One part in about a hundred, in one element.
            Fault::WrongValue if result.dtype() == DataType::F32 => bytes[2] ^= 2,
            Fault::UnwrittenElement => bytes.truncate(bytes.len() - result.dtype().size()),
            Fault::Overrun => bytes.push(0),
            _ => {}
        }
        bytes
    }
}

fn stand_in(fault: Fault) -> Device {
    let accelerator = StandIn(DeviceInfo::new("stand-in", DeviceKind::Accelerator), fault);
    Device::new(DeviceId::new("stand-in", 0), Arc::new(accelerator))
}

fn outcomes(fault: Fault, wanted: impl Fn(&str) -> bool) -> Vec<(String, Outcome)> {
    let device = stand_in(fault);
    checks()
        .into_iter()
        .filter(|check| wanted(&check.name))
        .map(|check| (check.name.clone(), check.run(&device)))
        .collect()
}

#[test]
fn a_sound_device_passes_all_that_it_offers() {
    let others =
        outcomes(Fault::None, |_| true).into_iter().filter(|(_, outcome)| !matches!(outcome, Outcome::Passed(_)));
    let (names, outcomes): (Vec<_>, Vec<_>) = others.unzip();
    let optional = ["sub_devices", "_maps", "imported_memory", "times_its_work", "blobs", "leaks", "kernel"];
    assert!(names.iter().all(|name| optional.iter().any(|part| name.contains(part))), "{names:?}: {outcomes:?}");
    assert!(outcomes.iter().all(|outcome| matches!(outcome, Outcome::Unsupported(_))), "{outcomes:?}");
}

#[test]
fn each_fault_is_caught() {
    let cases = [
        (Fault::WrongValue, "table/matmul_float32", "at element 0"),
        (Fault::UnwrittenElement, "table/matmul_float32", "left unwritten"),
        (Fault::UnwrittenElement, "table/comparison_int64", "left unwritten"),
        (Fault::Overrun, "table/matmul_float32", "wrote outside an output"),
        (Fault::EarlyFence, "a_fence_ends_with_its_work", "should be 16"),
    ];
    for (fault, check, symptom) in cases {
        let found = outcomes(fault, |name| name == check);
        assert!(
            matches!(&found[..], [(_, Outcome::Failed(reason))] if reason.contains(symptom)),
            "{fault:?}: {found:?}"
        );
    }
}

#[test]
fn declining_is_neither_a_pass_nor_a_failure() {
    for (name, outcome) in outcomes(Fault::DeclinesAll, |name| name.starts_with("table/")) {
        assert!(
            matches!(&outcome, Outcome::Unsupported(reason) if reason.contains("it is shy")),
            "{name}: {outcome:?}"
        );
    }
}

#[test]
fn only_rounding_and_an_admitted_loss_of_nan_are_forgiven() {
    let (as_it_is, in_half): (fn(Check) -> Check, _) = (|check| check, Check::in_half_precision as fn(_) -> _);
    let cases = [
        (Fault::Half, as_it_is, "table/matmul_float32", "Failed"),
        (Fault::Half, in_half, "table/matmul_float32", "Passed"),
        (Fault::Half, in_half, "trap/activations_saturate", "beyond f16"),
        (Fault::WrongValue, in_half, "table/powers_float32", "Failed"),
        (Fault::Overrun, in_half, "trap/activations_saturate", "Failed"),
        (Fault::LosesNan { admits_it: true }, as_it_is, "trap/infinite_extrema", "warns: NaN may be lost"),
        (Fault::WrongValue, as_it_is, "trap/softmax_of_large_logits_and_nan", "Failed"),
        (Fault::LosesNan { admits_it: false }, in_half, "trap/infinite_extrema", "Failed"),
    ];
    for (fault, precision, name, expected) in cases {
        let check = checks().into_iter().find(|check| check.name == name).unwrap();
        let outcome = format!("{:?}", precision(check).run(&stand_in(fault)));
        assert!(outcome.contains(expected), "{fault:?}, {name}: {outcome}");
    }
}

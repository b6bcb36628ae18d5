//! A device on the host, whose answers and results a test chooses.

use std::sync::{Arc, Mutex};
use std::thread;
use std::time::Duration;

use abreast_graph::{Graph, NodeId, Tensor};
use abreast_hal::backend::{Accelerator, RawBuffer, RawCommandList, RawExecutable, RawFence, RawQueue};
use abreast_hal::{
    Buffer, Caveat, Command, Device, DeviceId, DeviceInfo, DeviceKind, Error, MemoryKind, Result, Support,
};

type Supports = dyn Fn(&Graph, NodeId) -> Support + Send + Sync;

/// Gives the bytes to write to each output, which may be fewer than it holds, or one more.
type Compute = dyn Fn(&Graph, &[Tensor]) -> abreast_graph::Result<Vec<Vec<u8>>> + Send + Sync;

#[derive(Clone)]
pub struct StandIn {
    pub info: DeviceInfo,
    pub supports: Arc<Supports>,
    pub caveats: Vec<Caveat>,
    pub compute: Arc<Compute>,
    /// Whether its fences signal before the work is done.
    pub signals_early: bool,
}

impl StandIn {
    /// One that takes every node, and runs the reference.
    pub fn sound() -> Self {
        Self {
            info: DeviceInfo::new("stand-in", DeviceKind::Accelerator),
            supports: Arc::new(|_, _| Support::Yes),
            caveats: Vec::new(),
            compute: Arc::new(|graph, inputs| Ok(graph.evaluate(inputs)?.iter().map(|x| x.bytes().to_vec()).collect())),
            signals_early: false,
        }
    }

    pub fn into_device(self) -> Device {
        Device::new(DeviceId::new("stand-in", 0), Arc::new(self))
    }
}

struct Memory(Mutex<Vec<u8>>);

struct Compiled(Graph);

#[derive(Clone)]
struct Recorded(Vec<Command>, StandIn);

struct Finished(Result<()>);

impl Accelerator for StandIn {
    fn info(&self) -> &DeviceInfo {
        &self.info
    }

    fn allocate(&self, bytes: usize, _kind: MemoryKind) -> Result<Box<dyn RawBuffer>> {
        if bytes > 1 << 30 {
            return Err(Error::OutOfMemory { requested: bytes });
        }
        // One spare byte, for the overrun.
        Ok(Box::new(Memory(Mutex::new(vec![0; bytes + 1]))))
    }

    fn supports(&self, graph: &Graph, node: NodeId) -> Support {
        (self.supports)(graph, node)
    }

    fn caveats(&self, _graph: &Graph, _node: NodeId) -> Vec<Caveat> {
        self.caveats.clone()
    }

    fn compile(&self, graph: &Graph) -> Result<Box<dyn RawExecutable>> {
        Ok(Box::new(Compiled(graph.clone())))
    }

    fn queue(&self) -> Result<Box<dyn RawQueue>> {
        Ok(Box::new(Recorded(Vec::new(), self.clone())))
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
        Ok(Box::new(Self(commands.to_vec(), self.1.clone())))
    }
}

impl RawCommandList for Recorded {
    fn submit(&mut self) -> Result<Box<dyn RawFence>> {
        let list = self.clone();
        if self.1.signals_early {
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
                let results = (self.1.compute)(&executable.raw::<Compiled>()?.0, &inputs)?;
                outputs.iter().zip(results).try_for_each(|(buffer, result)| store(buffer, &result))
            }
        })
    }
}

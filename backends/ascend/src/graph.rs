//! A compiled graph.

use std::fs::File;
use std::io::{self, Read, Seek, Write};
use std::sync::Arc;

use abreast_graph::{Graph, Source};
use abreast_hal::backend::{RawCommandList, RawExecutable};
use abreast_hal::{Buffer, Error, Result, StepTime};
use parking_lot::Mutex;

use crate::command::{CommandList, Step};
use crate::context::Context;
use crate::execution::Execution;
use crate::model::{Model, Slot};
use crate::network::{Network, Signature};
use crate::stream::Stream;

/// A loaded model. With a range of batch sizes, it serves several graphs.
pub struct Build {
    pub model: Model,
    /// The `.om` file, which has no name. It is as large as the weights, and is seldom wanted again.
    blob: Mutex<File>,
    log: String,
}

/// A build, as one graph uses it.
pub struct Program {
    pub build: Arc<Build>,
    pub signature: Signature,
    /// For its inputs, and for its outputs.
    pub slots: [Vec<Slot>; 2],
    /// Stands for the network and the chip.
    pub fingerprint: blake3::Hash,
}

fn unkept(cause: io::Error) -> Error {
    Error::Driver { call: "keeping the model in a temporary file", message: cause.to_string() }
}

impl Build {
    pub fn load(context: &Arc<Context>, network: &Network, blob: &[u8], log: String) -> Result<Self> {
        let model = Model::load(context, blob)?;
        model.slots(&network.signature)?;
        let mut file = tempfile::tempfile().map_err(unkept)?;
        file.write_all(blob).map_err(unkept)?;
        Ok(Self { model, blob: Mutex::new(file), log })
    }
}

pub struct Executable {
    /// `None` if every output is empty, which the compiler is never shown.
    pub program: Option<Arc<Program>>,
    sources: Vec<Arc<Source>>,
}

impl Executable {
    pub fn new(graph: &Graph, program: Option<Program>) -> Self {
        let sources = graph.nodes().iter().flat_map(|node| node.origin.sources.iter().cloned()).collect();
        Self { program: program.map(Arc::new), sources }
    }
}

impl RawExecutable for Executable {
    /// Events can time only a whole model.
    fn profile(&self, inputs: &[Buffer], outputs: &[Buffer]) -> Result<Vec<StepTime>> {
        let Some(program) = &self.program else { return Ok(Vec::new()) };
        let step = Step::Execute(Box::new(Execution::record(program.clone(), inputs, outputs)?));
        let mut list = CommandList::new(Stream::new(&program.build.model.context)?, vec![step]);
        let fence = list.submit()?;
        fence.wait(None)?;
        let duration = fence.elapsed().ok_or_else(|| Error::Unsupported("timing its events".into()))?;
        Ok(vec![StepTime { label: "offline model".into(), sources: self.sources.clone(), duration }])
    }

    fn export(&self) -> Result<Vec<u8>> {
        let Some(program) = &self.program else { return Ok(b"\n".into()) };
        let range = program.signature.batches.map(|batches| batches.to_string()).unwrap_or_default();
        let mut exported = format!("{range}\n").into_bytes();
        let mut file = program.build.blob.lock();
        file.rewind().and_then(|()| file.read_to_end(&mut exported)).map_err(unkept)?;
        let checksum = blake3::keyed_hash(program.fingerprint.as_bytes(), &exported[range.len() + 1..]);
        exported.extend(checksum.as_bytes());
        Ok(exported)
    }

    fn build_log(&self) -> String {
        self.program.as_ref().map(|program| program.build.log.clone()).unwrap_or_default()
    }
}

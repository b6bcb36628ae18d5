//! Work with every address resolved, ready for a stream.

use crate::api::{Address, Launch, Stream};
use abreast_hal::Result;

/// One thing to put on a stream.
pub(crate) enum Step {
    Launch(Launch),
    /// The application's kernel, which doesn't wait for the one before it by itself.
    Application(Launch),
    Copy {
        from: Address,
        to: Address,
        len: usize,
    },
    Fill {
        to: Address,
        len: usize,
        byte: u8,
    },
    Library(Box<dyn LibraryCall>),
}

/// A call into cuBLASLt or cuDNN, with its descriptors made.
pub(crate) trait LibraryCall: Send + Sync {
    fn enqueue(&self, stream: &Stream) -> Result<()>;
}

/// Puts `steps` on `stream`, letting each kernel that follows another start early.
pub(crate) fn enqueue<'a>(stream: &Stream, steps: impl IntoIterator<Item = &'a Step>) -> Result<()> {
    let mut follows_kernel = false;
    for step in steps {
        match step {
            Step::Launch(launch) => launch.enqueue(stream, follows_kernel)?,
            Step::Application(launch) => launch.enqueue(stream, false)?,
            Step::Copy { from, to, len } => stream.copy(*from, *to, *len)?,
            Step::Fill { to, len, byte } => stream.fill(*to, *len, *byte)?,
            Step::Library(call) => call.enqueue(stream)?,
        }
        follows_kernel = matches!(step, Step::Launch(_));
    }
    Ok(())
}

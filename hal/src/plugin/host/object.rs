//! Owning a plugin's objects, and calling it.

use std::ptr::null_mut;
use std::sync::Arc;

use crate::Result;
use crate::plugin::table::{self, Handle, Sink, Table};
use crate::plugin::transfer::collect;

/// Calls an entry of a table, with a failure as its last argument.
macro_rules! call {
    ($table:expr, $entry:ident($($argument:expr),+)) => {
        match $table.$entry {
            // SAFETY: handles come from live objects, and pointers from values that outlive the call. The handles
            // over `crate::backend` keep the header's other promises.
            Some(entry) => $crate::plugin::status::checked(|failure| unsafe { entry($($argument,)+ failure) }),
            None => Err($crate::Error::Unsupported(concat!("`", stringify!($entry), "`, which its plugin lacks").into())),
        }
    };
}

pub(super) use call;

/// All that a call puts in its sink.
pub(super) fn output(call: impl FnOnce(Sink) -> Result<()>) -> Result<Vec<u8>> {
    let (outcome, bytes) = collect(call);
    outcome.map(|()| bytes)
}

/// One of a plugin's objects, released when dropped.
pub(super) struct Object {
    pub table: &'static Table,
    pub handle: Handle,
    kind: u32,
    /// Released after this is.
    _parent: Option<Arc<Object>>,
}

// SAFETY: the header lets any thread use a handle. Calls on a queue and its lists take `&mut`, or the queue's lock.
unsafe impl Send for Object {}
// SAFETY: as above.
unsafe impl Sync for Object {}

impl Object {
    /// Makes a table's back end.
    pub fn open(table: &'static Table) -> Result<Arc<Self>> {
        let mut handle = null_mut();
        call!(table, open(&raw mut handle))?;
        Ok(Arc::new(Self { table, handle, kind: table::OBJECT_BACKEND, _parent: None }))
    }

    /// Takes charge of a handle that must not outlive this one.
    pub fn adopt(self: &Arc<Self>, kind: u32, handle: Handle) -> Self {
        Self { table: self.table, handle, kind, _parent: Some(self.clone()) }
    }

    /// Adopts the handle that a call writes.
    pub fn make(self: &Arc<Self>, kind: u32, call: impl FnOnce(*mut Handle) -> Result<()>) -> Result<Self> {
        let mut handle = null_mut();
        call(&raw mut handle)?;
        Ok(self.adopt(kind, handle))
    }
}

impl Drop for Object {
    fn drop(&mut self) {
        if let Some(release) = self.table.release {
            // SAFETY: the handle is of this kind, and nothing uses it any more.
            unsafe { release(self.kind, self.handle) }
        }
    }
}

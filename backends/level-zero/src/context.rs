//! A context, and the objects that live in one.
#![allow(unsafe_code)]

use std::sync::Arc;

use abreast_hal::{Error, Result};

use crate::driver::Driver;
use crate::sys::{self, Failure, Handle, Status};

const COMPUTE_GROUP: u32 = 1;
const MAIN_MEMORY: u32 = 1;

/// One of the driver's objects, destroyed when dropped. Whatever holds one keeps its parents for longer.
pub struct Owned {
    pub handle: Handle,
    driver: &'static Driver,
    destroy: fn(&Driver, Handle) -> Status,
}

impl Owned {
    /// `create` makes a call that writes a new handle, and `destroy` the call that suits it.
    pub fn new(
        driver: &'static Driver,
        create: impl FnOnce(&mut Handle) -> Status,
        destroy: fn(&Driver, Handle) -> Status,
    ) -> Result<Self, Failure> {
        let mut handle = Handle::NULL;
        create(&mut handle)?;
        Ok(Self { handle, driver, destroy })
    }
}

impl Drop for Owned {
    fn drop(&mut self) {
        if let Err(failure) = (self.destroy)(self.driver, self.handle) {
            tracing::debug!("{failure}");
        }
    }
}

pub struct Context {
    pub driver: &'static Driver,
    pub device: Handle,
    /// The group of queues that run graphs.
    pub group: u32,
    context: Owned,
}

impl Context {
    pub fn new(driver: &'static Driver, device: Handle) -> Result<Arc<Self>> {
        let core = &driver.core;
        // SAFETY: the device is live, and `list` gives room for the count that it passes.
        let groups = sys::list(Default::default(), |count, all| unsafe { core.queue_groups(device, count, all) })?;
        let group = groups.iter().position(|group| group.flags & COMPUTE_GROUP != 0);
        let group = group.ok_or_else(|| Error::Unsupported("queues that compute".into()))? as u32;
        // SAFETY: the driver is live, and all that is made in the context holds the context.
        let context = unsafe {
            Owned::new(
                driver,
                |context| core.create_context(driver.handle, &Default::default(), context),
                |driver, context| driver.core.destroy_context(context),
            )
        }?;
        Ok(Arc::new(Self { driver, device, group, context }))
    }

    pub fn handle(&self) -> Handle {
        self.context.handle
    }

    /// How many bytes the process may allocate, and how many this context has.
    pub fn memory(&self) -> Option<(u64, u64)> {
        let mut answer = sys::MemoryQuery::default();
        // SAFETY: the context is live.
        unsafe { self.driver.graph.memory(self.handle(), MAIN_MEMORY, &mut answer) }.ok()?;
        let unit = if cfg!(windows) && self.driver.minor < 9 { 1024 } else { 1 };
        Some((answer.total.saturating_mul(unit), answer.allocated.saturating_mul(unit)))
    }
}

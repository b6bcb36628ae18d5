//! The application's side: a table as a back end.

mod command;
mod device;
mod library;
mod memory;
mod object;
mod subgraph;

use std::fmt;
use std::path::Path;
use std::sync::Arc;

use self::object::{Object, call};
use super::documents::{Choices, Description, decode, encode};
use super::status::failed;
use super::table::{self, Bytes, Entry};
use crate::backend::{Accelerator, Backend, BackendOption, Settings};
use crate::{Error, Result, Selector};

/// A back end in a shared library.
pub struct Plugin {
    backend: Arc<Object>,
    description: Description,
}

impl Plugin {
    /// Loads the library at this path, which is never searched for, and never unloaded.
    ///
    /// That runs its code with all the application's rights: load one only from where you would take a program.
    pub fn load(path: impl AsRef<Path>) -> Result<Self> {
        let path = path.as_ref();
        // SAFETY: whoever names a library trusts it to be what its entry point says.
        let loaded = library::entry(path).and_then(|entry| unsafe { Self::from_entry(entry) });
        loaded.map_err(|cause| Error::InvalidArgument(format!("cannot load the plugin {}: {cause}", path.display())))
    }

    /// A plugin that is linked into the application, by its entry point.
    ///
    /// # Safety
    /// The function, and the table that it returns, keep the promises of `abreast_plugin.h`.
    pub unsafe fn from_entry(entry: Entry) -> Result<Self> {
        // SAFETY: the caller's promise.
        let table = unsafe { entry(table::VERSION) };
        // SAFETY: a table of any version starts with that version.
        let version = unsafe { table.cast::<u32>().as_ref() }.copied();
        if version != Some(table::VERSION) {
            let its = version.map_or("another version".into(), |version| format!("version {version}"));
            return Err(Error::InvalidArgument(format!(
                "it is built for {its} of the plugin interface, and this Abreast has version {}: \
                 get a build of it for Abreast {}",
                table::VERSION,
                env!("CARGO_PKG_VERSION")
            )));
        }
        // SAFETY: it is of this version, and lasts for ever.
        let backend = Object::open(unsafe { &*table })?;
        let json = object::output(|json| call!(backend.table, describe(backend.handle, json)))?;
        let description: Description = decode("description", &json)?;
        check_name(&description.name)?;
        Ok(Self { backend, description })
    }
}

/// Selectors and options must be able to name it, and the CPU stays Abreast's own.
fn check_name(name: &str) -> Result<()> {
    let is_plain = name.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-_".contains(&byte));
    let is_selectable = name.parse::<Selector>().is_ok_and(|selector| selector.backend() == Some(name));
    if is_plain && is_selectable && name != "cpu" {
        return Ok(());
    }
    Err(failed(format!(
        "it calls itself {name:?}, but a back end's name is a lowercase word, and not cpu, gpu, npu or accelerator"
    )))
}

impl Backend for Plugin {
    fn name(&self) -> &str {
        &self.description.name
    }

    fn options(&self) -> Vec<BackendOption> {
        self.description.options.clone()
    }

    fn devices(&self, settings: &Settings) -> Result<Vec<Arc<dyn Accelerator>>> {
        let (backend, settings) = (&self.backend, encode(&Choices::from(settings))?);
        device::listed(backend, |found| call!(backend.table, devices(backend.handle, Bytes::of(&settings), found)))
    }
}

impl fmt::Debug for Plugin {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Plugin({})", self.name())
    }
}

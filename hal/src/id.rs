//! A device's name.

use std::fmt;

use serde::{Serialize, Serializer};

/// A device's name in plans and selectors: `BACKEND:INDEX`, then `.PART` for a sub-device.
#[derive(Clone, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
#[non_exhaustive]
pub struct DeviceId {
    /// The back end's name.
    pub backend: String,
    /// The position of the device, or of the one that it was split from, among the back end's.
    pub index: usize,
    /// For a sub-device, its number at each level of splitting.
    pub parts: Vec<usize>,
}

impl DeviceId {
    /// The name of a whole device.
    pub fn new(backend: impl Into<String>, index: usize) -> Self {
        Self { backend: backend.into(), index, parts: Vec::new() }
    }
}

impl fmt::Display for DeviceId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let parts: String = self.parts.iter().map(|part| format!(".{part}")).collect();
        f.pad(&format!("{}:{}{parts}", self.backend, self.index))
    }
}

impl Serialize for DeviceId {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(self)
    }
}

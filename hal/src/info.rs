//! What a device says about itself.

use std::collections::BTreeSet;
use std::fmt;

use serde::{Serialize, Serializer};

/// A device's name in plans and selectors: `BACKEND:INDEX`.
#[derive(Clone, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct DeviceId {
    /// The back end's name.
    pub backend: String,
    /// The device's position among the back end's.
    pub index: usize,
}

impl fmt::Display for DeviceId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&format!("{}:{}", self.backend, self.index))
    }
}

impl Serialize for DeviceId {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(self)
    }
}

/// What sort of processor does a device's work.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize)]
#[serde(rename_all = "lowercase")]
#[non_exhaustive]
pub enum DeviceKind {
    /// The host's processor.
    Cpu,
    /// A graphics processor.
    Gpu,
    /// A neural processor.
    Npu,
    /// Anything else, such as an FPGA or a DSP.
    Accelerator,
}

impl DeviceKind {
    pub(crate) const ALL: [Self; 4] = [Self::Cpu, Self::Gpu, Self::Npu, Self::Accelerator];

    /// Its name in selectors.
    pub fn name(self) -> &'static str {
        match self {
            Self::Cpu => "cpu",
            Self::Gpu => "gpu",
            Self::Npu => "npu",
            Self::Accelerator => "accelerator",
        }
    }
}

/// A capability that a device has or lacks.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Aspect {
    /// Half-precision arithmetic.
    F16,
    /// Double-precision arithmetic.
    F64,
    /// 64-bit integer arithmetic.
    Int64,
    /// Units for matrix products, such as tensor cores.
    MatrixUnits,
    /// Its memory is the host's, so copies between them cross no bus.
    UnifiedMemory,
    /// A clock for timing its own work.
    Timers,
}

/// A device's identity and limits. What its driver can't say is `None`.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct DeviceInfo {
    /// The product's name.
    pub name: String,
    /// What sort of processor it is.
    pub kind: DeviceKind,
    /// Whether a driver only imitates an accelerator, on the host's processor.
    pub software: bool,
    /// Who makes it.
    pub vendor: Option<String>,
    /// The driver's version.
    pub driver_version: Option<String>,
    /// The instruction set or API level in use, as in `sm_90` or `AVX2`.
    pub architecture: Option<String>,
    /// The same for one piece of hardware through every API.
    #[serde(serialize_with = "uuid_as_hex")]
    pub uuid: Option<[u8; 16]>,
    /// Cores, or multiprocessors.
    pub compute_units: Option<u32>,
    /// The highest clock rate, in MHz.
    pub max_clock_mhz: Option<u32>,
    /// The size of its memory.
    pub memory_bytes: Option<u64>,
    /// The size of the largest buffer.
    pub max_allocation_bytes: Option<u64>,
    /// The size of its last cache before memory.
    pub cache_bytes: Option<u64>,
    /// The memory that one work-group may share.
    pub local_memory_bytes: Option<u64>,
    /// The most work-items in one work-group.
    pub max_work_group_size: Option<u32>,
    /// How many `f32` lanes run in step: a vector's, or a warp's.
    pub vector_width: Option<u32>,
    /// What it can do.
    pub aspects: BTreeSet<Aspect>,
}

impl DeviceInfo {
    /// A description of real hardware that says nothing else. Set the fields that the driver reports.
    pub fn new(name: impl Into<String>, kind: DeviceKind) -> Self {
        Self {
            name: name.into(),
            kind,
            software: false,
            vendor: None,
            driver_version: None,
            architecture: None,
            uuid: None,
            compute_units: None,
            max_clock_mhz: None,
            memory_bytes: None,
            max_allocation_bytes: None,
            cache_bytes: None,
            local_memory_bytes: None,
            max_work_group_size: None,
            vector_width: None,
            aspects: BTreeSet::new(),
        }
    }
}

fn uuid_as_hex<S: Serializer>(uuid: &Option<[u8; 16]>, serializer: S) -> Result<S::Ok, S::Error> {
    uuid.map(|uuid| format!("{:032x}", u128::from_be_bytes(uuid))).serialize(serializer)
}

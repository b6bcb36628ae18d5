//! One GPU: what it is, and its primary context.

use std::collections::HashSet;
use std::ffi::CStr;
use std::sync::{Arc, OnceLock};

use cudarc::driver::sys::{self, CUdevice_attribute as Attribute};
use parking_lot::{Mutex, RwLock};

use super::Handle;
use abreast_hal::{Error, ForeignWork, Result};

/// Waiting for a whole context ruins any capture in it. Captures hold this to read, and such waits hold it to write.
pub(super) static CAPTURES: RwLock<()> = RwLock::new(());

/// Every GPU that has clusters allows this many blocks in one.
pub(super) const PORTABLE_CLUSTER: usize = 8;

/// What kernels are chosen by.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Limits {
    /// The compute capability, as 10 × major + minor.
    pub architecture: u32,
    pub multiprocessors: usize,
    pub shared_bytes_per_multiprocessor: usize,
    /// Whether cuBLASLt and cuDNN may be used.
    pub libraries: bool,
    /// Whether NVRTC knows the warp products of 8-bit floats, and Hopper's of signed with unsigned codes.
    pub every_8_bit_product: bool,
}

impl Limits {
    /// The shared memory that a block may have if `blocks` are to share a multiprocessor.
    pub fn shared_bytes_for(&self, blocks: usize) -> usize {
        const RESERVED_PER_BLOCK: usize = 1024;
        self.shared_bytes_per_multiprocessor / blocks - RESERVED_PER_BLOCK
    }

    /// The most blocks in a cluster, on a GPU that has clusters. Only a whole H100 or H200 is sure to have 16 multiprocessors
    /// side by side.
    pub fn largest_cluster(&self) -> usize {
        if self.architecture == 90 && self.multiprocessors >= 114 { 16 } else { PORTABLE_CLUSTER }
    }
}

/// A GPU. Its context is made on first use, so that listing devices stays quick.
#[derive(Debug)]
pub(crate) struct Context {
    pub(super) device: sys::CUdevice,
    primary: OnceLock<Result<Handle<sys::CUctx_st>>>,
    peers_tried: Mutex<HashSet<sys::CUdevice>>,
    pub name: String,
    pub uuid: [u8; 16],
    pub memory_bytes: usize,
    /// As 1000 × major + 10 × minor.
    pub driver_version: i32,
    pub limits: Limits,
    /// The architecture whose features are used: its own, or an older one.
    pub used_architecture: u32,
}

impl Context {
    /// `ordinal` is below [`super::device_count`].
    pub fn new(ordinal: usize, newest: Option<u32>) -> Result<Arc<Self>> {
        let (mut device, mut memory_bytes) = (0, 0);
        let mut name = [0u8; 256];
        let mut uuid = sys::CUuuid { bytes: [0; 16] };
        // SAFETY: every pointer is to a local of the size that the call is told or expects.
        unsafe {
            call!(cuDeviceGet(&mut device, ordinal as i32))?;
            call!(cuDeviceGetName(name.as_mut_ptr().cast(), name.len() as i32, device))?;
            call!(cuDeviceGetUuid_v2(&mut uuid, device))?;
            call!(cuDeviceTotalMem_v2(&mut memory_bytes, device))?;
        }
        let major = attribute(device, Attribute::CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR)?;
        let minor = attribute(device, Attribute::CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR)?;
        let limits = Limits {
            architecture: (10 * major + minor) as u32,
            multiprocessors: attribute(device, Attribute::CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT)?,
            shared_bytes_per_multiprocessor: attribute(
                device,
                Attribute::CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_MULTIPROCESSOR,
            )?,
            libraries: true,
            every_8_bit_product: true,
        };
        Ok(Arc::new(Self {
            device,
            primary: OnceLock::new(),
            peers_tried: Mutex::default(),
            name: CStr::from_bytes_until_nul(&name).unwrap_or_default().to_string_lossy().into(),
            uuid: bytemuck::cast(uuid.bytes),
            memory_bytes,
            driver_version: super::driver_version()?,
            used_architecture: newest.map_or(limits.architecture, |newest| newest.min(limits.architecture)),
            limits,
        }))
    }

    pub fn attribute(&self, which: Attribute) -> Result<usize> {
        attribute(self.device, which)
    }

    /// Makes this the calling thread's GPU.
    pub fn enter(&self) -> Result<()> {
        // SAFETY: the context is retained for as long as `self` lives.
        unsafe { call!(cuCtxSetCurrent(self.primary()?)) }
    }

    pub(super) fn primary(&self) -> Result<sys::CUcontext> {
        let primary = self.primary.get_or_init(|| {
            // SAFETY: `device` came from the driver; `drop` releases the context.
            Handle::create(|context| unsafe { call!(cuDevicePrimaryCtxRetain(context, self.device)) })
        });
        primary.as_ref().map(|primary| primary.0).map_err(Error::clone)
    }

    /// Lets copies from another GPU go over NVLink or PCIe directly. Where that can't be, the driver stages them.
    pub fn enable_access_to(&self, peer: &Self) {
        if self.device != peer.device && self.peers_tried.lock().insert(peer.device) {
            // SAFETY: both contexts are retained.
            let enabled = self.enter().and_then(|()| unsafe { call!(cuCtxEnablePeerAccess(peer.primary()?, 0)) });
            if let Err(error) = enabled {
                tracing::debug!(%error, "peer access was not enabled");
            }
        }
    }

    /// Waits for the application's own work in the primary context.
    ///
    /// # Safety
    /// A stream's handle is zero, or that of a live stream.
    pub unsafe fn wait_for(&self, work: ForeignWork) -> Result<()> {
        self.enter()?;
        match work {
            // SAFETY: the caller's.
            ForeignWork::Stream(handle) => unsafe { call!(cuStreamSynchronize(handle as sys::CUstream)) },
            ForeignWork::All => {
                let _no_captures = CAPTURES.write();
                // SAFETY: the context is current.
                unsafe { call!(cuCtxSynchronize()) }
            }
        }
    }

    /// Bytes that no process is using.
    pub fn memory_free(&self) -> Result<usize> {
        self.enter()?;
        let (mut free, mut total) = (0, 0);
        // SAFETY: both outlive the call.
        unsafe { call!(cuMemGetInfo_v2(&mut free, &mut total))? };
        Ok(free)
    }

    /// Runs a destructor, whose failure can only be logged.
    pub fn release(&self, destroy: impl FnOnce() -> Result<()>) {
        if let Err(error) = self.enter().and_then(|()| destroy()) {
            tracing::debug!(%error, "could not release a CUDA object");
        }
    }

    /// Whether a kernel may start before the one ahead of it ends, in graphs too (CUDA 12.3).
    pub fn overlaps_launches(&self) -> bool {
        self.used_architecture >= 90 && self.driver_version >= 12_030
    }
}

impl Drop for Context {
    fn drop(&mut self) {
        if let Some(Ok(_)) = self.primary.get() {
            // SAFETY: it was retained once, and everything made in it holds an `Arc` of `self`.
            let _ = unsafe { call!(cuDevicePrimaryCtxRelease_v2(self.device)) };
        }
    }
}

fn attribute(device: sys::CUdevice, which: Attribute) -> Result<usize> {
    let mut value = 0;
    // SAFETY: `value` outlives the call.
    unsafe { call!(cuDeviceGetAttribute(&mut value, which, device))? };
    Ok(value as usize)
}

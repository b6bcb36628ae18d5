//! Platforms and devices, and their answers to queries. What a driver refuses to say is `None`.

use std::collections::BTreeMap;
use std::ffi::c_void;
use std::ptr::null_mut;
use std::sync::Arc;

use abreast_hal::Result;
use opencl_sys as sys;
use parking_lot::Mutex;

use super::{Handle, Library, answer, list_of, listed, text_of};

#[derive(Clone)]
pub(crate) struct Platform {
    pub library: &'static Library,
    pub(super) handle: Arc<Handle>,
}

impl Platform {
    /// None at all if the library is a loader that has no driver registered.
    pub fn all(library: &'static Library) -> Result<Vec<Self>> {
        let list = function!(library, clGetPlatformIDs)?;
        // SAFETY: `listed` gives room for as many as it says.
        let found = listed(null_mut(), |room, place, count| match unsafe { list(room, place, count) } {
            sys::CL_PLATFORM_NOT_FOUND_KHR => Ok(()),
            status => super::check("clGetPlatformIDs", status),
        });
        Ok(found?.into_iter().map(|raw| Self { library, handle: Arc::new(Handle { raw, release: None }) }).collect())
    }

    pub fn text(&self, what: sys::cl_platform_info) -> Option<String> {
        // SAFETY: `answer` gives as much room as it says.
        let ask = |room, place, size| unsafe {
            call!(self.library, clGetPlatformInfo(self.handle.raw, what, room, place, size))
        };
        answer(ask).ok().as_deref().map(text_of)
    }

    pub fn devices(&self) -> Vec<Device> {
        // SAFETY: `listed` gives room for as many as it says.
        let found = listed(null_mut(), |room, place, count| unsafe {
            call!(self.library, clGetDeviceIDs(self.handle.raw, sys::CL_DEVICE_TYPE_ALL, room, place, count))
        });
        found.unwrap_or_default().into_iter().map(|raw| self.device(raw)).collect()
    }

    fn device(&self, raw: *mut c_void) -> Device {
        Device { platform: self.clone(), handle: Arc::new(Handle { raw, release: None }) }
    }
}

#[derive(Clone)]
pub(crate) struct Device {
    pub platform: Platform,
    pub(super) handle: Arc<Handle>,
}

impl Device {
    pub fn library(&self) -> &'static Library {
        self.platform.library
    }

    /// An answer of exactly this type's size.
    pub fn value<T: bytemuck::Pod>(&self, what: sys::cl_device_info) -> Option<T> {
        bytemuck::try_pod_read_unaligned(&self.bytes(what)?).ok()
    }

    /// Whether a `cl_bool` is known to be true.
    pub fn flag(&self, what: sys::cl_device_info) -> bool {
        self.value::<sys::cl_bool>(what).is_some_and(|flag| flag != sys::CL_FALSE)
    }

    pub fn list<T: bytemuck::Pod>(&self, what: sys::cl_device_info) -> Option<Vec<T>> {
        self.bytes(what).as_deref().map(list_of)
    }

    pub fn text(&self, what: sys::cl_device_info) -> Option<String> {
        self.bytes(what).as_deref().map(text_of)
    }

    /// Splits it as `properties` say, a list that lacks only its closing zero.
    ///
    /// Sub-devices are never released, since PoCL's threads still use one after its last command has
    /// ended. The same split gives the same ones again, so they don't pile up.
    pub fn split(&self, properties: &[sys::cl_device_partition_property]) -> Result<Vec<Self>> {
        type Request = (usize, Vec<sys::cl_device_partition_property>);
        static MADE: Mutex<BTreeMap<Request, Vec<Device>>> = Mutex::new(BTreeMap::new());
        let request = (self.handle.raw.addr(), [properties, &[0]].concat());
        let mut made = MADE.lock();
        if let Some(parts) = made.get(&request) {
            return Ok(parts.clone());
        }
        // SAFETY: the list is closed, and `listed` gives room for as many as it says.
        let parts = listed(null_mut(), |room, place, count| unsafe {
            call!(self.library(), clCreateSubDevices(self.handle.raw, request.1.as_ptr(), room, place, count))
        });
        let parts = parts?.into_iter().map(|raw| self.platform.device(raw)).collect();
        Ok(made.entry(request).or_insert(parts).clone())
    }

    fn bytes(&self, what: sys::cl_device_info) -> Option<Vec<u8>> {
        // SAFETY: `answer` gives as much room as it says.
        answer(|room, place, size| unsafe {
            call!(self.library(), clGetDeviceInfo(self.handle.raw, what, room, place, size))
        })
        .ok()
    }
}

//! Vulkan's objects, each destroyed when it is dropped. Every call into the driver is made here.

#![allow(unsafe_code)]

mod adapter;
mod buffer;
mod command_buffer;
mod context;
mod descriptors;
mod external;
mod image;
mod instance;
mod matrices;
mod pipeline;
mod semaphore;
mod staging;
mod timeline;
mod timestamps;

use abreast_hal::Error;
use ash::vk;

pub(crate) use self::adapter::Adapter;
pub(crate) use self::buffer::{Buffer, Location};
pub(crate) use self::command_buffer::{CommandBuffer, Encoder};
pub(crate) use self::context::Context;
pub(crate) use self::descriptors::{Descriptor, DescriptorSets};
pub(crate) use self::image::Image;
pub(crate) use self::instance::Instance;
pub(crate) use self::matrices::Matrices;
#[cfg(test)]
pub(crate) use self::matrices::WorkgroupShape;
pub(crate) use self::pipeline::Pipeline;
pub(crate) use self::semaphore::Semaphore;
pub(crate) use self::staging::Staging;
pub(crate) use self::timeline::{Ticket, Timeline};
pub(crate) use self::timestamps::Timestamps;

/// For `map_err`: the failure of the Vulkan function `call`.
fn failed(call: &'static str) -> impl Fn(vk::Result) -> Error {
    move |status| match status {
        vk::Result::ERROR_DEVICE_LOST => Error::DeviceLost(format!("{call} reported it")),
        _ => Error::Driver { call, message: format!("{status} ({status:?})") },
    }
}

/// Like [`failed`], for a call that needs this much memory.
fn failed_to_allocate(call: &'static str, requested: usize) -> impl Fn(vk::Result) -> Error {
    move |status| match status {
        vk::Result::ERROR_OUT_OF_DEVICE_MEMORY | vk::Result::ERROR_OUT_OF_HOST_MEMORY => {
            Error::OutOfMemory { requested }
        }
        _ => failed(call)(status),
    }
}

//! The application's own kernels and images.

use std::sync::Arc;

use abreast_hal::backend::{Programmable, RawBuffer, RawKernel};
use abreast_hal::{ImageType, Language, Result};

use crate::device::Shared;
use crate::memory::Allocation;
use crate::{Binding, Driver, Source};

/// A launch of one of the application's kernels. [`Language`] says how it takes its arguments.
pub struct ApplicationLaunch<D: Driver> {
    /// What [`Driver::compile_application`] or [`Driver::load_application`] made.
    pub kernel: Arc<D::Kernel>,
    /// How many groups there are along each axis: at least one, and within [`Target::max_groups`](crate::Target).
    pub groups: [u32; 3],
    /// A group's threads along each axis, within the limits of the device's description.
    pub group_size: [u32; 3],
    /// In the kernel's order.
    pub arguments: Vec<Argument<D>>,
}

/// One argument of an [`ApplicationLaunch`].
pub enum Argument<D: Driver> {
    /// Some bytes, which start at a multiple of [`Driver::argument_alignment`].
    Buffer(Binding<D>),
    /// All of what [`Driver::allocate_image`] made.
    Image(Binding<D>),
    /// The bytes of a number or a structure.
    Value(Vec<u8>),
}

impl<D: Driver> ApplicationLaunch<D> {
    /// Its buffers and images, in order.
    pub fn bindings(&self) -> impl Iterator<Item = &Binding<D>> {
        self.arguments.iter().filter_map(|argument| match argument {
            Argument::Buffer(binding) | Argument::Image(binding) => Some(binding),
            Argument::Value(_) => None,
        })
    }
}

impl<D: Driver> Clone for ApplicationLaunch<D> {
    fn clone(&self) -> Self {
        let argument = |argument: &Argument<D>| match argument {
            Argument::Buffer(binding) => Argument::Buffer(binding.clone()),
            Argument::Image(binding) => Argument::Image(binding.clone()),
            Argument::Value(bytes) => Argument::Value(bytes.clone()),
        };
        Self { kernel: self.kernel.clone(), arguments: self.arguments.iter().map(argument).collect(), ..*self }
    }
}

pub(crate) struct ApplicationKernel<D: Driver> {
    pub kernel: Arc<D::Kernel>,
    /// Last, so that the driver outlives the kernel.
    _device: Arc<Shared<D>>,
}

impl<D: Driver> RawKernel for ApplicationKernel<D> {}

/// A device whose driver has named its [`language`](Driver::language).
pub(crate) struct Toolchain<D: Driver> {
    pub device: Arc<Shared<D>>,
    pub language: Language,
}

impl<D: Driver> Programmable for Toolchain<D> {
    fn language(&self) -> Language {
        self.language
    }

    fn compile_kernel(&self, source: &str, entry: &str) -> Result<Box<dyn RawKernel>> {
        let source = Source { name: entry.into(), text: source.into() };
        let kernel = Arc::new(self.device.compiler.application(&self.device.driver, &source)?);
        Ok(Box::new(ApplicationKernel { kernel, _device: self.device.clone() }))
    }

    fn allocate_image(&self, ty: ImageType) -> Result<Box<dyn RawBuffer>> {
        Ok(Box::new(Allocation::counted(&self.device, self.device.driver.allocate_image(ty)?, ty.bytes())))
    }
}

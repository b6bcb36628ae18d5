//! The application's own kernels.

use std::any::Any;
use std::fmt;
use std::sync::Arc;

use crate::backend::{Programmable, RawKernel};
use crate::error::require;
use crate::{Buffer, Command, Device, Error, Image, Result};

/// What a device's kernels are written in.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Language {
    /// CUDA C++. The entry point is `extern "C"`, and takes the arguments in order.
    CudaC,
    /// OpenCL C. The entry point takes the arguments in order.
    OpenClC,
    /// A GLSL compute shader, whose entry point is `main`. Buffers and images are the bindings of set 0,
    /// in order, and values are the members of its push constants. It states its own group size.
    Glsl,
}

/// One of the application's kernels, compiled for one device. Clones share it.
#[derive(Clone)]
pub struct Kernel(Arc<Inner>);

struct Inner {
    raw: Box<dyn RawKernel>,
    entry: String,
    device: Device,
}

/// What a kernel is given, and how it uses it.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub enum Argument {
    /// A buffer that it only reads.
    Read(Buffer),
    /// A buffer that it writes, and may read.
    Write(Buffer),
    /// An image that it reads.
    ReadImage(Image),
    /// An image that it writes.
    WriteImage(Image),
    /// The bytes of a number or a structure.
    Value(Vec<u8>),
}

impl Argument {
    /// A number, or any other plain value.
    pub fn value(value: impl bytemuck::NoUninit) -> Self {
        Self::Value(bytemuck::bytes_of(&value).to_vec())
    }
}

/// A kernel with its arguments, made by [`Kernel::launch`].
#[derive(Clone, Debug)]
pub struct Launch {
    kernel: Kernel,
    groups: [u32; 3],
    group_size: [u32; 3],
    arguments: Vec<Argument>,
    pub(crate) reads: Vec<Buffer>,
    pub(crate) writes: Vec<Buffer>,
}

impl Device {
    /// What the application's kernels for it are written in, if it runs any.
    pub fn kernel_language(&self) -> Option<Language> {
        self.accelerator().programmable().map(Programmable::language)
    }

    /// Compiles the kernel named `entry`, from source in [`kernel_language`](Self::kernel_language).
    pub fn compile_kernel(&self, source: &str, entry: &str) -> Result<Kernel> {
        require!(!source.contains('\0') && !entry.contains('\0'), "a kernel's source can't hold a zero byte");
        let raw = self.programmable()?.compile_kernel(source, entry)?;
        Ok(Kernel(Arc::new(Inner { raw, entry: entry.into(), device: self.clone() })))
    }

    pub(crate) fn programmable(&self) -> Result<&dyn Programmable> {
        self.accelerator().programmable().ok_or_else(|| Error::Unsupported("the application's kernels".into()))
    }
}

impl Kernel {
    /// The device that it runs on.
    pub fn device(&self) -> &Device {
        &self.0.device
    }

    /// For back ends: the type that [`compile_kernel`](Programmable::compile_kernel) made.
    pub fn raw<T: RawKernel>(&self) -> Result<&T> {
        let raw: &dyn Any = &*self.0.raw;
        raw.downcast_ref().ok_or_else(|| Error::InvalidArgument("the kernel belongs to another back end".into()))
    }

    /// A command that runs it on `groups` work-groups of `group_size` work-items.
    ///
    /// # Safety
    /// The arguments are those that the kernel declares. On them, it stays inside its buffers and
    /// images, and writes only those that are marked so.
    #[allow(unsafe_code)]
    pub unsafe fn launch(&self, groups: [u32; 3], group_size: [u32; 3], arguments: Vec<Argument>) -> Result<Command> {
        self.check_group_size(group_size)?;
        let (mut reads, mut writes) = (Vec::new(), Vec::new());
        for argument in &arguments {
            match argument {
                Argument::Read(pixels) | Argument::ReadImage(Image { pixels, .. }) => reads.push(pixels.clone()),
                Argument::Write(pixels) | Argument::WriteImage(Image { pixels, .. }) => writes.push(pixels.clone()),
                Argument::Value(bytes) => require!(!bytes.is_empty(), "a kernel's argument can't be empty"),
            }
        }
        require!(!reads.iter().chain(&writes).any(Buffer::is_empty), "a kernel's buffer can't be empty");
        Ok(Command::Launch(Launch { kernel: self.clone(), groups, group_size, arguments, reads, writes }))
    }

    fn check_group_size(&self, group_size: [u32; 3]) -> Result<()> {
        require!(!group_size.contains(&0), "a work-group can't be empty");
        let info = self.device().info();
        let extents = group_size.map(u64::from);
        let whole =
            info.max_work_group_size.map(|limit| (extents.into_iter().fold(1, u64::saturating_mul), limit.into()));
        let along_axes = extents.into_iter().zip(info.max_work_item_sizes.iter().flatten().copied());
        match along_axes.chain(whole).find(|(requested, limit)| requested > limit) {
            Some((requested, limit)) => Err(Error::OverLimit { what: "a work-group size", requested, limit }),
            None => Ok(()),
        }
    }
}

impl Launch {
    /// What runs.
    pub fn kernel(&self) -> &Kernel {
        &self.kernel
    }

    /// How many work-groups there are along each axis.
    pub fn groups(&self) -> [u32; 3] {
        self.groups
    }

    /// How many work-items a group has along each axis.
    pub fn group_size(&self) -> [u32; 3] {
        self.group_size
    }

    /// Its arguments, in order.
    pub fn arguments(&self) -> &[Argument] {
        &self.arguments
    }
}

impl fmt::Debug for Kernel {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:?} on {}", self.0.entry, self.device().id())
    }
}

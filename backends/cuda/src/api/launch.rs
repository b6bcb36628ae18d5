//! Loaded kernels and their launches.

use std::ffi::{CString, c_void};
use std::sync::Arc;

use cudarc::driver::sys::{self, CUfunction_attribute as Attribute, CUlaunchAttributeID as Setting};

use super::context::PORTABLE_CLUSTER;
use super::{Address, Context, Handle, Stream, TensorMap, check};
use abreast_hal::{Error, Result};

/// A module with one entry point.
#[derive(Debug)]
pub(crate) struct Kernel {
    context: Arc<Context>,
    module: Handle<sys::CUmod_st>,
    pub(super) function: Handle<sys::CUfunc_st>,
}

impl Kernel {
    /// `binary` is whole, as [`super::Nvrtc::compile`] returned it: the driver is not told its length.
    pub fn load(context: &Arc<Context>, name: &str, binary: &[u8]) -> Result<Self> {
        let refuse = |reason: &str| Error::Driver { call: "loading a kernel", message: reason.into() };
        let name = CString::new(name).map_err(|_| refuse("its name holds a zero byte"))?;
        if !binary.starts_with(b"\x7fELF") && !binary.ends_with(&[0]) {
            return Err(refuse("it is neither a cubin nor PTX"));
        }
        context.enter()?;
        // SAFETY: a cubin states its own length, and PTX ends in a zero.
        let module = Handle::create(|module| unsafe { call!(cuModuleLoadData(module, binary.as_ptr().cast())) })?;
        let mut kernel = Self { context: context.clone(), module, function: Handle(std::ptr::null_mut()) };
        // SAFETY: the module is loaded and `name` is a C string.
        match unsafe { sys::cuModuleGetFunction(&mut kernel.function.0, kernel.module.0, name.as_ptr()) } {
            sys::CUresult::CUDA_ERROR_NOT_FOUND => {
                Err(Error::Compile { log: format!("there is no `extern \"C\"` kernel named {name:?}") })
            }
            status => check("cuModuleGetFunction", status).map(|()| kernel),
        }
    }

    /// Lifts the limit of 48 KiB of shared memory a block to all that the GPU has.
    pub fn allow_all_shared_memory(&self) -> Result<()> {
        let mut fixed = 0;
        let function = self.function.0;
        // SAFETY: the function is loaded, and `fixed` outlives the call.
        unsafe {
            call!(cuFuncGetAttribute(&mut fixed, Attribute::CU_FUNC_ATTRIBUTE_SHARED_SIZE_BYTES, function))?;
            let most = self.context.limits.shared_bytes_for(1) as i32 - fixed;
            call!(cuFuncSetAttribute(function, Attribute::CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES, most))
        }
    }

    /// Lifts the limit on a cluster's blocks to the GPU's own.
    pub fn allow_largest_cluster(&self) -> Result<()> {
        if self.context.limits.largest_cluster() <= PORTABLE_CLUSTER {
            return Ok(());
        }
        let allowed = Attribute::CU_FUNC_ATTRIBUTE_NON_PORTABLE_CLUSTER_SIZE_ALLOWED;
        // SAFETY: the function is loaded.
        unsafe { call!(cuFuncSetAttribute(self.function.0, allowed, 1)) }
    }

    /// Asks for the largest share of the L1 cache as shared memory. A multiprocessor must drain
    /// before it changes that split, so kernels overlap only if they agree on it.
    pub fn prefer_shared_memory(&self) -> Result<()> {
        let carve_out = Attribute::CU_FUNC_ATTRIBUTE_PREFERRED_SHARED_MEMORY_CARVEOUT;
        // SAFETY: the function is loaded.
        unsafe { call!(cuFuncSetAttribute(self.function.0, carve_out, 100)) }
    }
}

impl Drop for Kernel {
    fn drop(&mut self) {
        // SAFETY: launches and recordings hold an `Arc` of their kernel.
        self.context.release(|| unsafe { call!(cuModuleUnload(self.module.0)) });
    }
}

/// A kernel's parameters. Fields are appended as its struct declares them, pointers first.
#[derive(Clone, Debug, Default)]
pub(crate) struct Arguments {
    words: Vec<u32>,
    starts: Vec<usize>,
}

impl Arguments {
    /// An empty list, with room for a product's parameters.
    pub fn new() -> Self {
        Self { words: Vec::with_capacity(144), starts: Vec::with_capacity(8) }
    }

    /// Starts the next parameter.
    pub fn parameter(&mut self) -> &mut Self {
        self.starts.push(self.words.len());
        self
    }

    pub fn words(&mut self, words: impl IntoIterator<Item = u32>) -> &mut Self {
        self.words.extend(words);
        self
    }

    pub fn addresses(&mut self, addresses: impl IntoIterator<Item = Address>) -> &mut Self {
        self.words(addresses.into_iter().flat_map(bytemuck::cast::<_, [u32; 2]>))
    }

    /// Each is below 2³¹, as planning has checked.
    pub fn ints(&mut self, values: impl IntoIterator<Item = usize>) -> &mut Self {
        self.words(values.into_iter().map(|value| value as u32))
    }

    pub fn floats(&mut self, values: impl IntoIterator<Item = f32>) -> &mut Self {
        self.words(values.into_iter().map(f32::to_bits))
    }

    pub fn flags(&mut self, values: impl IntoIterator<Item = bool>) -> &mut Self {
        self.words(values.into_iter().map(u32::from))
    }

    /// The kernels' `Divisor`s.
    pub fn divisors(&mut self, values: impl IntoIterator<Item = usize>) -> &mut Self {
        self.words(values.into_iter().flat_map(|value| divisor(value as u32)))
    }

    /// A parameter of its own, which the driver copies at the size that the kernel declares.
    pub fn value(&mut self, bytes: &[u8]) -> &mut Self {
        let word = |chunk: &[u8]| u32::from_le_bytes(std::array::from_fn(|at| chunk.get(at).copied().unwrap_or(0)));
        self.parameter().words(bytes.chunks(size_of::<u32>()).map(word))
    }

    /// A parameter of its own.
    pub fn tensor_map(&mut self, map: &TensorMap) -> &mut Self {
        self.parameter().addresses(map.0.opaque)
    }

    /// Ends the list, with room for the padding that may close the last struct.
    pub fn finish(&mut self) -> Self {
        self.words.push(0);
        std::mem::take(self)
    }

    /// Where each parameter starts, for the driver to copy it from.
    pub(super) fn pointers(&self) -> Vec<*mut c_void> {
        self.starts.iter().map(|&start| self.words[start..].as_ptr().cast_mut().cast()).collect()
    }
}

/// Granlund and Montgomery's round-up method: `x / value` is `(x * multiplier / 2³² + x) >> shift`.
fn divisor(value: u32) -> [u32; 3] {
    let wide = u64::from(value.max(1));
    let power = wide.next_power_of_two();
    [value, (((power - wide) << 32) / wide + 1) as u32, power.ilog2()]
}

/// A kernel with everything that it needs to start.
#[derive(Clone, Debug)]
pub(crate) struct Launch {
    pub kernel: Arc<Kernel>,
    pub grid: [u32; 3],
    pub block: [u32; 3],
    pub shared_bytes: u32,
    /// Blocks in a cluster, along x.
    pub cluster: u32,
    pub arguments: Arguments,
}

impl Launch {
    /// A row of `blocks` blocks with no dynamic shared memory.
    pub fn new(kernel: &Arc<Kernel>, blocks: usize, threads: usize, arguments: Arguments) -> Self {
        let (grid, block) = ([blocks as u32, 1, 1], [threads as u32, 1, 1]);
        Self { kernel: kernel.clone(), grid, block, shared_bytes: 0, cluster: 1, arguments }
    }

    /// If `follows_kernel`, the kernel may start early and wait for its inputs on the device.
    pub fn enqueue(&self, stream: &Stream, follows_kernel: bool) -> Result<()> {
        let mut settings = Vec::with_capacity(2);
        if follows_kernel && stream.context.overlaps_launches() {
            let mut overlap = setting(Setting::CU_LAUNCH_ATTRIBUTE_PROGRAMMATIC_STREAM_SERIALIZATION);
            overlap.value.programmaticStreamSerializationAllowed = 1;
            settings.push(overlap);
        }
        settings.extend(self.cluster_attribute());
        let config = sys::CUlaunchConfig {
            gridDimX: self.grid[0],
            gridDimY: self.grid[1],
            gridDimZ: self.grid[2],
            blockDimX: self.block[0],
            blockDimY: self.block[1],
            blockDimZ: self.block[2],
            sharedMemBytes: self.shared_bytes,
            hStream: stream.raw.0,
            attrs: settings.as_mut_ptr(),
            numAttrs: settings.len() as u32,
        };
        let mut parameters = self.arguments.pointers();
        let (function, extra) = (self.kernel.function.0, std::ptr::null_mut());
        // SAFETY: the arguments were laid out for this kernel, and the driver only copies them.
        unsafe { call!(cuLaunchKernelEx(&config, function, parameters.as_mut_ptr(), extra)) }
    }

    pub(super) fn cluster_attribute(&self) -> Option<sys::CUlaunchAttribute> {
        let mut cluster = setting(Setting::CU_LAUNCH_ATTRIBUTE_CLUSTER_DIMENSION);
        cluster.value.clusterDim.x = self.cluster;
        cluster.value.clusterDim.y = 1;
        cluster.value.clusterDim.z = 1;
        (self.cluster > 1).then_some(cluster)
    }
}

fn setting(id: Setting) -> sys::CUlaunchAttribute {
    sys::CUlaunchAttribute { id, pad: [0; 4], value: sys::CUlaunchAttributeValue { pad: [0; 64] } }
}

#[cfg(test)]
mod tests {
    use super::divisor;

    #[test]
    fn divisors_are_exact_below_two_to_the_31() {
        const LARGEST: u32 = i32::MAX as u32;
        for value in (1..300).chain([65_535, 65_536, 1_000_003, LARGEST]) {
            let [_, multiplier, shift] = divisor(value);
            let last_multiple = LARGEST / value * value;
            for x in [0, 1, value - 1, value, 12_345_678, last_multiple - 1, last_multiple, LARGEST] {
                let high = ((u64::from(x) * u64::from(multiplier)) >> 32) as u32;
                assert_eq!((high + x) >> shift, x / value, "{x} / {value}");
            }
        }
    }
}

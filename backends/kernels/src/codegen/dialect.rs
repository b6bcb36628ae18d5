//! What differs between the APIs: the prelude, and how a kernel takes its arguments.

use super::Kernel;
use super::glsl::{self, GlslLimits};

/// A language in which the portable kernels are valid.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Dialect {
    /// CUDA C. A kernel takes a pointer for each binding, and then its parameters as one structure.
    /// From `sm_90` on it waits for the previous kernel itself, so it may be launched early.
    Cuda,
    /// OpenCL C 1.2. A kernel takes a buffer and a `ulong` offset in bytes for each binding, and then
    /// its parameters as one structure.
    OpenCl,
    /// GLSL for Vulkan 1.1. Binding `i` is a storage buffer in set 0. Up to 128 bytes of parameters are
    /// push constants; more are a uniform buffer after the last binding.
    Glsl(GlslLimits),
}

impl Dialect {
    /// The definitions with which every portable kernel starts.
    pub fn prelude(self) -> &'static str {
        macro_rules! with_common {
            ($file:literal) => {
                concat!(
                    include_str!(concat!("../../source/prelude/", $file)),
                    include_str!("../../source/prelude/common.h")
                )
            };
        }
        match self {
            Self::Cuda => with_common!("cuda.h"),
            Self::OpenCl => with_common!("opencl.h"),
            Self::Glsl(_) => with_common!("glsl.h"),
        }
    }

    /// A kernel's text, without the prelude.
    ///
    /// Every function takes `CONTEXT` and is given `PASS`. They carry the buffers, the shared arrays, the
    /// thread's fault and the parameters where a language can't make those global.
    pub(super) fn assemble(self, kernel: &Kernel) -> String {
        let fields: String = kernel.params.iter().map(|(ty, name)| format!("    {ty} {name};\n")).collect();
        let report =
            |buffer| format!("    if (fault[0] != 0) COMPARE_EXCHANGE({buffer}, 0, 0u, CAST(uint, fault[0]));\n");
        let report = kernel.fault_buffer.as_ref().map(report).unwrap_or_default();
        let run = format!("    fault[0] = 0;\n    run(PASS);\n{report}");
        let (declarations, entry) = match self {
            Self::Cuda => cuda(kernel, &fields, &run),
            Self::OpenCl => opencl(kernel, &fields, &run),
            Self::Glsl(_) => glsl::assemble(kernel, &fields, &run),
        };
        [&kernel.defines, &declarations, &kernel.body, &entry].map(String::as_str).join("\n")
    }
}

pub(super) fn each_buffer(kernel: &Kernel, text: impl Fn(usize) -> String) -> String {
    (0..kernel.buffers.len()).map(text).collect()
}

fn each_shared(kernel: &Kernel, text: impl Fn(&str, &str, usize) -> String) -> String {
    kernel.shared.iter().map(|array| text(array.ty.name(), &array.name, array.length)).collect()
}

fn cuda(kernel: &Kernel, fields: &str, run: &str) -> (String, String) {
    let pointers = each_buffer(kernel, |index| format!("void* b{index}, "));
    let names = each_buffer(kernel, |index| format!("b{index}, "));
    let shared = each_shared(kernel, |ty, name, length| format!("__shared__ __align__(16) {ty} {name}[{length}];\n"));
    let declarations = format!(
        "struct Params {{\n{fields}}};\n\
         #define CONTEXT {pointers}int* fault, const Params& p\n\
         #define PASS {names}fault, p\n\
         {shared}"
    );
    let resident = kernel.resident_groups.map(|groups| format!(", {groups}")).unwrap_or_default();
    let entry = format!(
        "extern \"C\" __global__ void __launch_bounds__(GROUP_SIZE{resident}) {}({pointers}Params p) {{\n    \
         KERNEL_BEGIN();\n    int fault[1];\n{run}}}\n",
        kernel.name
    );
    (declarations, entry)
}

fn opencl(kernel: &Kernel, fields: &str, run: &str) -> (String, String) {
    let pointers = each_buffer(kernel, |index| format!("global uchar* b{index}, "))
        + &each_shared(kernel, |ty, name, _| format!("local {ty}* {name}, "));
    let names =
        each_buffer(kernel, |index| format!("b{index}, ")) + &each_shared(kernel, |_, name, _| format!("{name}, "));
    let declarations = format!(
        "typedef struct {{\n{fields}}} Params;\n\
         #define CONTEXT {pointers}int* fault, Params p\n\
         #define PASS {names}fault, p\n"
    );
    let arguments = each_buffer(kernel, |index| format!("global uchar* b{index}, ulong offset{index}, "));
    let shared = each_shared(kernel, |ty, name, length| {
        format!("    local {ty} {name}[{length}] __attribute__((aligned(16)));\n")
    });
    let offsets = each_buffer(kernel, |index| format!("    b{index} += offset{index};\n"));
    let entry = format!(
        "kernel __attribute__((reqd_work_group_size(GROUP_SIZE, 1, 1)))\n\
         void {}({arguments}Params p) {{\n{shared}{offsets}    int fault[1];\n{run}}}\n",
        kernel.name
    );
    (declarations, entry)
}

//! Every portable kernel is valid GLSL for Vulkan.

#[path = "shared/recorder.rs"]
mod recorder;
#[path = "shared/samples.rs"]
mod samples;

use std::collections::BTreeSet;

use abreast_kernels::{Dialect, GlslLimits};
use glslang::error::GlslangError;
use glslang::{
    Compiler, CompilerOptions, Shader, ShaderInput, ShaderSource, ShaderStage, SpirvVersion, Target, VulkanVersion,
};

use crate::samples::sample_sources;

/// The larger tensors of the samples are beyond this range.
const DIALECT: Dialect = Dialect::Glsl(GlslLimits { buffer_range: 1 << 22, ..GlslLimits::NONE });

fn compile(text: &str) -> Result<Vec<u32>, GlslangError> {
    let target = Target::Vulkan { version: VulkanVersion::Vulkan1_1, spirv_version: SpirvVersion::SPIRV1_3 };
    let options = CompilerOptions { target, ..CompilerOptions::default() };
    let source = ShaderSource::from(text);
    let input = ShaderInput::new::<(&str, Option<&str>)>(&source, ShaderStage::Compute, &options, None, None)?;
    Shader::new(Compiler::acquire().expect("glslang starts"), input).parse()?.compile()
}

#[test]
fn every_sample_compiles() {
    for source in sample_sources(DIALECT) {
        if let Err(error) = compile(&source.text) {
            let lines: Vec<_> =
                source.text.lines().zip(1..).map(|(line, number)| format!("{number:4} {line}")).collect();
            panic!("{}\n{}: {error}", lines.join("\n"), source.name);
        }
    }
}

#[test]
fn the_samples_cover_every_source_file() {
    let lines: BTreeSet<String> =
        sample_sources(DIALECT).iter().flat_map(|source| source.text.lines().map(String::from)).collect();
    for folder in ["source", "source/parts", "source/prelude/glsl"] {
        for entry in std::fs::read_dir(std::path::Path::new(env!("CARGO_MANIFEST_DIR")).join(folder)).unwrap() {
            let path = entry.unwrap().path();
            if path.is_file() {
                let text = std::fs::read_to_string(&path).unwrap();
                let comment = text.lines().find(|line| line.contains("//") && !line.contains('$'));
                assert!(lines.contains(comment.unwrap()), "no sample uses {}", path.display());
            }
        }
    }
}

//! The descriptor sets of one command buffer, made at once from a pool of just their size.

use std::slice;
use std::sync::Arc;

use abreast_hal::Result;
use ash::vk;

use super::{Buffer, Context, Image, Pipeline, failed};

/// What one binding refers to.
pub(crate) enum Descriptor<'a> {
    Buffer { buffer: &'a Buffer, offset: usize, len: usize },
    Image(&'a Image),
}

pub(crate) struct DescriptorSets {
    pool: vk::DescriptorPool,
    pub sets: Vec<vk::DescriptorSet>,
    context: Arc<Context>,
}

enum Described {
    Buffer(vk::DescriptorBufferInfo),
    Image(vk::DescriptorImageInfo),
}

impl DescriptorSets {
    /// One set for each pipeline, from a descriptor of the right kind for each of its bindings.
    pub fn new(context: &Arc<Context>, dispatches: &[(&Pipeline, Vec<Descriptor>)]) -> Result<Self> {
        let mut made = Self { pool: vk::DescriptorPool::null(), sets: Vec::new(), context: context.clone() };
        if dispatches.is_empty() {
            return Ok(made);
        }
        let kinds =
            [vk::DescriptorType::STORAGE_BUFFER, vk::DescriptorType::UNIFORM_BUFFER, vk::DescriptorType::STORAGE_IMAGE];
        let sizes = kinds.map(|ty| {
            let all = dispatches.iter().flat_map(|(pipeline, _)| &pipeline.interface.bindings);
            vk::DescriptorPoolSize { ty, descriptor_count: all.filter(|&&kind| kind == ty).count().max(1) as u32 }
        });
        let info = vk::DescriptorPoolCreateInfo::default().max_sets(dispatches.len() as u32).pool_sizes(&sizes);
        // SAFETY: the device is live.
        made.pool =
            unsafe { context.raw.create_descriptor_pool(&info, None) }.map_err(failed("vkCreateDescriptorPool"))?;
        let layouts: Vec<_> = dispatches.iter().map(|(pipeline, _)| pipeline.set_layout).collect();
        let info = vk::DescriptorSetAllocateInfo::default().descriptor_pool(made.pool).set_layouts(&layouts);
        // SAFETY: the pool has room for these sets, and this is its only user.
        made.sets =
            unsafe { context.raw.allocate_descriptor_sets(&info) }.map_err(failed("vkAllocateDescriptorSets"))?;

        let mut bindings = Vec::new();
        for (&set, (pipeline, descriptors)) in made.sets.iter().zip(dispatches) {
            for ((number, &kind), descriptor) in (0..).zip(&pipeline.interface.bindings).zip(descriptors) {
                let write = vk::WriteDescriptorSet::default().dst_set(set).dst_binding(number).descriptor_type(kind);
                bindings.push((write, descriptor.describe()));
            }
        }
        let writes = bindings.iter().map(|(write, described)| match described {
            Described::Buffer(info) => write.buffer_info(slice::from_ref(info)),
            Described::Image(info) => write.image_info(slice::from_ref(info)),
        });
        // SAFETY: the sets are new, and each write has the kind of its binding.
        unsafe { context.raw.update_descriptor_sets(&writes.collect::<Vec<_>>(), &[]) };
        Ok(made)
    }
}

impl Descriptor<'_> {
    fn describe(&self) -> Described {
        match *self {
            Self::Buffer { buffer, offset, len } => Described::Buffer(vk::DescriptorBufferInfo {
                buffer: buffer.raw,
                offset: offset as u64,
                range: len as u64,
            }),
            Self::Image(image) => Described::Image(
                vk::DescriptorImageInfo::default().image_view(image.view).image_layout(vk::ImageLayout::GENERAL),
            ),
        }
    }
}

impl Drop for DescriptorSets {
    fn drop(&mut self) {
        // SAFETY: the command buffer that uses the sets is dropped first. A null pool is ignored.
        unsafe { self.context.raw.destroy_descriptor_pool(self.pool, None) };
    }
}

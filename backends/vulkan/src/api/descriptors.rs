//! The descriptor sets of one command buffer, made at once from a pool that is used again for the next.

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

const KINDS: [vk::DescriptorType; 3] =
    [vk::DescriptorType::STORAGE_BUFFER, vk::DescriptorType::UNIFORM_BUFFER, vk::DescriptorType::STORAGE_IMAGE];

pub(crate) struct DescriptorSets {
    pool: vk::DescriptorPool,
    /// How many sets the pool holds, and how many descriptors of each kind.
    capacity: (usize, [usize; 3]),
    pub sets: Vec<vk::DescriptorSet>,
    context: Arc<Context>,
}

enum Described {
    Buffer(vk::DescriptorBufferInfo),
    Image(vk::DescriptorImageInfo),
}

impl DescriptorSets {
    pub fn new(context: &Arc<Context>) -> Self {
        Self { pool: vk::DescriptorPool::null(), capacity: (0, [0; 3]), sets: Vec::new(), context: context.clone() }
    }

    /// Empties the pool, or replaces it if it is too small.
    fn reserve(&mut self, sets: usize, descriptors: [usize; 3]) -> Result<()> {
        let (device, (set_room, descriptor_room)) = (&self.context.raw, self.capacity);
        if sets <= set_room && descriptors.iter().zip(descriptor_room).all(|(&count, room)| count <= room) {
            // SAFETY: the caller of `replace` has waited for whatever used the sets.
            return unsafe { device.reset_descriptor_pool(self.pool, Default::default()) }
                .map_err(failed("vkResetDescriptorPool"));
        }
        // SAFETY: as above. A null pool is ignored.
        unsafe { device.destroy_descriptor_pool(std::mem::take(&mut self.pool), None) };
        self.capacity = (0, [0; 3]);

        let (sets, descriptors) =
            (sets.max(set_room), [0, 1, 2].map(|kind| descriptors[kind].max(descriptor_room[kind])));
        let sizes = [0, 1, 2]
            .map(|kind| vk::DescriptorPoolSize { ty: KINDS[kind], descriptor_count: descriptors[kind].max(1) as u32 });
        let info = vk::DescriptorPoolCreateInfo::default().max_sets(sets as u32).pool_sizes(&sizes);
        // SAFETY: the device is live.
        self.pool = unsafe { device.create_descriptor_pool(&info, None) }.map_err(failed("vkCreateDescriptorPool"))?;
        self.capacity = (sets, descriptors);
        Ok(())
    }

    /// Makes one set for each pipeline, from a descriptor of the right kind for each of its bindings. No submission that
    /// uses the earlier sets may be running.
    pub fn replace(&mut self, dispatches: &[(&Pipeline, Vec<Descriptor>)]) -> Result<()> {
        self.sets.clear();
        if dispatches.is_empty() {
            return Ok(());
        }
        let all = || dispatches.iter().flat_map(|(pipeline, _)| &pipeline.interface.bindings);
        let counts = KINDS.map(|wanted| all().filter(|&&kind| kind == wanted).count());
        self.reserve(dispatches.len(), counts)?;
        let context = &self.context;
        let layouts: Vec<_> = dispatches.iter().map(|(pipeline, _)| pipeline.set_layout).collect();
        let info = vk::DescriptorSetAllocateInfo::default().descriptor_pool(self.pool).set_layouts(&layouts);
        // SAFETY: the pool has room for these sets, and this is its only user.
        self.sets =
            unsafe { context.raw.allocate_descriptor_sets(&info) }.map_err(failed("vkAllocateDescriptorSets"))?;

        let mut bindings = Vec::with_capacity(counts.iter().sum());
        for (&set, (pipeline, descriptors)) in self.sets.iter().zip(dispatches) {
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
        Ok(())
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

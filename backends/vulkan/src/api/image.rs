//! Storage images, for the application's kernels. Between copies they are in the general layout.

use std::sync::Arc;

use abreast_hal::{Channel, Error, ImageType, Result};
use ash::vk;
use gpu_allocator::MemoryLocation;
use gpu_allocator::vulkan::Allocation;

use super::{Buffer, Context, Encoder, failed, failed_to_allocate};

const ALL_PIXELS: vk::ImageSubresourceRange = vk::ImageSubresourceRange {
    aspect_mask: vk::ImageAspectFlags::COLOR,
    base_mip_level: 0,
    level_count: 1,
    base_array_layer: 0,
    layer_count: 1,
};

pub(crate) struct Image {
    raw: vk::Image,
    pub(super) view: vk::ImageView,
    extent: vk::Extent3D,
    allocation: Allocation,
    context: Arc<Context>,
}

fn format(context: &Context, ty: ImageType) -> Option<vk::Format> {
    use vk::Format as F;
    let formats = match ty.channel {
        Channel::Unorm8 => [F::R8_UNORM, F::R8G8_UNORM, F::R8G8B8A8_UNORM],
        Channel::F16 => [F::R16_SFLOAT, F::R16G16_SFLOAT, F::R16G16B16A16_SFLOAT],
        Channel::F32 => [F::R32_SFLOAT, F::R32G32_SFLOAT, F::R32G32B32A32_SFLOAT],
        _ => return None,
    };
    let (format, adapter) = (*formats.get(usize::from(ty.channels / 2))?, &context.adapter);
    // SAFETY: the device is live.
    let offered = unsafe { adapter.instance.raw.get_physical_device_format_properties(adapter.raw, format) };
    offered.optimal_tiling_features.contains(vk::FormatFeatureFlags::STORAGE_IMAGE).then_some(format)
}

impl Image {
    /// An image that [`prepare`](Self::prepare) must see before anything else does.
    pub(super) fn new(context: &Arc<Context>, ty: ImageType) -> Result<Self> {
        let format = format(context, ty)
            .ok_or_else(|| Error::Unsupported(format!("images of {} {:?} channels", ty.channels, ty.channel)))?;
        let extent = vk::Extent3D { width: ty.width, height: ty.height, depth: 1 };
        let info = vk::ImageCreateInfo::default()
            .image_type(vk::ImageType::TYPE_2D)
            .format(format)
            .extent(extent)
            .mip_levels(1)
            .array_layers(1)
            .samples(vk::SampleCountFlags::TYPE_1)
            .usage(
                vk::ImageUsageFlags::STORAGE | vk::ImageUsageFlags::TRANSFER_SRC | vk::ImageUsageFlags::TRANSFER_DST,
            );
        let device = &context.raw;
        // SAFETY: the device offers the format, and the HAL has checked the extent.
        let raw =
            unsafe { device.create_image(&info, None) }.map_err(failed_to_allocate("vkCreateImage", ty.bytes()))?;
        let mut image = Self {
            raw,
            view: vk::ImageView::null(),
            extent,
            allocation: Allocation::default(),
            context: context.clone(),
        };
        let view = vk::ImageViewCreateInfo::default()
            .image(raw)
            .view_type(vk::ImageViewType::TYPE_2D)
            .format(format)
            .subresource_range(ALL_PIXELS);
        // SAFETY: the image is live, and the memory that it is bound to meets its requirements.
        unsafe {
            image.allocation =
                context.allocate(device.get_image_memory_requirements(raw), MemoryLocation::GpuOnly, false)?;
            device
                .bind_image_memory(raw, image.allocation.memory(), image.allocation.offset())
                .map_err(failed_to_allocate("vkBindImageMemory", ty.bytes()))?;
            image.view = device.create_image_view(&view, None).map_err(failed("vkCreateImageView"))?;
        }
        Ok(image)
    }

    pub(super) fn prepare(&self, encoder: &Encoder) {
        self.change_layout(encoder, vk::ImageLayout::UNDEFINED, vk::ImageLayout::GENERAL);
    }

    fn change_layout(&self, encoder: &Encoder, from: vk::ImageLayout, to: vk::ImageLayout) {
        let change = [vk::ImageMemoryBarrier::default()
            .old_layout(from)
            .new_layout(to)
            .src_access_mask(vk::AccessFlags::MEMORY_WRITE)
            .dst_access_mask(vk::AccessFlags::MEMORY_READ | vk::AccessFlags::MEMORY_WRITE)
            .src_queue_family_index(vk::QUEUE_FAMILY_IGNORED)
            .dst_queue_family_index(vk::QUEUE_FAMILY_IGNORED)
            .image(self.raw)
            .subresource_range(ALL_PIXELS)];
        let all = vk::PipelineStageFlags::ALL_COMMANDS;
        // SAFETY: the command buffer is recording, and nothing else is using the image.
        unsafe { encoder.device.cmd_pipeline_barrier(encoder.raw, all, all, Default::default(), &[], &[], &change) };
    }

    fn as_dense_rows(&self) -> [vk::BufferImageCopy; 1] {
        let layers = vk::ImageSubresourceLayers::default().aspect_mask(vk::ImageAspectFlags::COLOR).layer_count(1);
        [vk::BufferImageCopy::default().image_subresource(layers).image_extent(self.extent)]
    }

    /// `rows` has the size of all the pixels.
    pub(super) fn copy_from(&self, encoder: &Encoder, rows: &Buffer) {
        let (layout, region) = (vk::ImageLayout::TRANSFER_DST_OPTIMAL, self.as_dense_rows());
        self.change_layout(encoder, vk::ImageLayout::GENERAL, layout);
        // SAFETY: the command buffer is recording, and the region lies in both.
        unsafe { encoder.device.cmd_copy_buffer_to_image(encoder.raw, rows.raw, self.raw, layout, &region) };
        self.change_layout(encoder, layout, vk::ImageLayout::GENERAL);
    }

    /// `rows` has the size of all the pixels.
    pub(super) fn copy_to(&self, encoder: &Encoder, rows: &Buffer) {
        let (layout, region) = (vk::ImageLayout::TRANSFER_SRC_OPTIMAL, self.as_dense_rows());
        self.change_layout(encoder, vk::ImageLayout::GENERAL, layout);
        // SAFETY: the command buffer is recording, and the region lies in both.
        unsafe { encoder.device.cmd_copy_image_to_buffer(encoder.raw, self.raw, layout, rows.raw, &region) };
        self.change_layout(encoder, layout, vk::ImageLayout::GENERAL);
    }
}

impl Drop for Image {
    fn drop(&mut self) {
        // SAFETY: whatever records a use of the image holds it until that use has ended. A null view is ignored.
        unsafe {
            self.context.raw.destroy_image_view(self.view, None);
            self.context.raw.destroy_image(self.raw, None);
        }
        self.context.free(std::mem::take(&mut self.allocation));
    }
}

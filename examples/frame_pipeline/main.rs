//! A camera's frames go through the application's own kernel and then a model, in one command list.
//!
//! The kernel reads each frame where the camera wrote it, and writes the model's input where the model
//! reads it. While the device works on one frame, the camera fills the other.
//!
//! `cargo run --example frame_pipeline [DEVICE]`

#![allow(unsafe_code)]

#[path = "../shared/mod.rs"]
mod shared;

use abreast::hal::{Argument, Buffer, CommandList, Fence, Kernel, Language, MemoryKind, Queue};
use abreast::{Bound, Config, DataType, Device, DeviceTensor, Model, Selector, Session, TensorType};

use self::shared::{DIGITS, MODEL, Result, SIDE, config_from_arguments, is_ink, likeliest};

/// A frame is square, of RGBA bytes, and has this many pixels along each side of one of the model's.
const SCALE: usize = 32;
const FRAME_SIDE: usize = SCALE * SIDE;

/// One frame's buffers, and the commands that work on them.
struct Slot {
    frame: Buffer,
    probabilities: DeviceTensor,
    commands: CommandList,
    running: Option<Fence>,
}

impl Slot {
    fn new(queue: &Queue, shrink: &Kernel, image: &DeviceTensor, model: &mut Bound) -> Result<Self> {
        // A camera that has buffers of its own lends them through `Device::import_host` instead.
        let frame = queue.device().allocate(4 * FRAME_SIDE * FRAME_SIDE, MemoryKind::Host)?;
        let ty = model.output("probabilities")?.ty().clone();
        let probabilities = DeviceTensor::new(ty.clone(), queue.device().allocate(ty.bytes(), MemoryKind::Host)?)?;
        model.set_output("probabilities", probabilities.buffer().clone())?;

        let arguments =
            vec![Argument::Read(frame.clone()), Argument::Write(image.buffer().clone()), Argument::value(SCALE as u32)];
        // SAFETY: these are the kernel's arguments. Each thread reads its square of the frame, and writes one pixel.
        let preprocess = unsafe { shrink.launch([1, 1, 1], [SIDE as u32, SIDE as u32, 1], arguments) }?;
        let commands = queue.record(vec![preprocess, model.command()?])?;
        Ok(Self { frame, probabilities, commands, running: None })
    }

    /// Waits for the frame that it was last given, if any.
    fn finish(&mut self) -> Result<Option<usize>> {
        let Some(fence) = self.running.take() else { return Ok(None) };
        fence.wait()?;
        let digit = likeliest(&self.probabilities.download()?)?;
        println!("read {digit} in {:?}", fence.elapsed().unwrap_or_default());
        Ok(Some(digit))
    }
}

fn compile_shrink(device: &Device) -> Result<Kernel> {
    Ok(match device.kernel_language() {
        Some(Language::CudaC) => device.compile_kernel(include_str!("shrink.cu"), "shrink")?,
        Some(Language::OpenClC) => device.compile_kernel(include_str!("shrink.cl"), "shrink")?,
        Some(Language::Glsl) => device.compile_kernel(include_str!("shrink.comp"), "main")?,
        _ => return Err(format!("{device:?} runs none of this example's kernels").into()),
    })
}

/// Stands for a camera: dark blue ink on white paper.
fn capture(index: usize, frame: &mut [u8]) {
    for (at, pixel) in frame.chunks_exact_mut(4).enumerate() {
        let ink = is_ink(index % DIGITS.len(), at % FRAME_SIDE / SCALE, at / FRAME_SIDE / SCALE);
        pixel.copy_from_slice(if ink { &[0, 0, 64, 255] } else { &[255; 4] });
    }
}

/// What the model reads in each of so many frames.
pub fn read_frames(config: &Config, frames: usize) -> Result<Vec<usize>> {
    let session = Session::with_config(&Model::load(MODEL)?, config)?;
    let device = &session.devices()[0];
    let (queue, shrink) = (device.queue()?, compile_shrink(device)?);
    let image = DeviceTensor::allocate(device, TensorType::new(DataType::F32, [1, 1, SIDE, SIDE]))?;
    let mut model = session.bind([("image", image.clone())])?;
    let mut slots = [Slot::new(&queue, &shrink, &image, &mut model)?, Slot::new(&queue, &shrink, &image, &mut model)?];

    let mut digits = Vec::new();
    for index in 0..frames + slots.len() {
        let slot = &mut slots[index % 2];
        digits.extend(slot.finish()?);
        if index < frames {
            slot.frame.map_mut(|frame| capture(index, frame))?;
            slot.running = Some(slot.commands.submit(&[])?);
        }
    }
    Ok(digits)
}

fn main() -> Result<()> {
    let mut config = config_from_arguments()?;
    if config.devices.is_empty() {
        // Any device that takes kernels, and real hardware before a software driver.
        let score = |device: &Device| device.kernel_language().map(|_| i64::from(!device.info().software));
        config.devices.push(Selector::scored(score));
    }
    read_frames(&config, 12).map(drop)
}

//! Runs a session on tensors that stay in a device's memory.
//!
//! `cargo run --example device_buffers [DEVICE]`

mod shared;

use abreast::hal::MemoryKind;
use abreast::{Config, DataType, DeviceTensor, Model, Session, TensorType};

use self::shared::{DIGITS, MODEL, Result, SIDE, config_from_arguments, image, likeliest};

/// What the model reads in each image.
pub fn read_digits(config: &Config) -> Result<Vec<usize>> {
    let session = Session::with_config(&Model::load(MODEL)?, config)?;
    let device = &session.devices()[0];

    // All the images go to the device once, as views of one allocation.
    let ty = TensorType::new(DataType::F32, [1, 1, SIDE, SIDE]);
    let all = device.allocate(DIGITS.len() * ty.bytes(), MemoryKind::Device)?;
    let mut images = Vec::new();
    for index in 0..DIGITS.len() {
        let view = all.view(index * ty.bytes(), ty.bytes())?;
        view.write(image(index)?.bytes())?;
        images.push(view);
    }

    // Binding compiles the model. From then on it reads and writes the buffers in place.
    let mut bound = session.bind([("image", DeviceTensor::new(ty, images[0].clone())?)])?;
    let mut digits = Vec::new();
    for image in images {
        bound.set_input("image", image)?;
        bound.run()?;
        // The output could be another model's input. It reaches the host only because this asks.
        digits.push(likeliest(&bound.output("probabilities")?.download()?)?);
    }
    println!("{} read {digits:?}", device.id());
    Ok(digits)
}

fn main() -> Result<()> {
    read_digits(&config_from_arguments()?).map(drop)
}

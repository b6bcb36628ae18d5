//! Divides a device in two, and serves requests on each half from a thread of its own.
//!
//! `cargo run --example sub_devices [cpu|opencl]`

mod shared;

use std::thread;

use abreast::hal::Split;
use abreast::{Config, Device, Machine, Model, Session};

use self::shared::{DIGITS, MODEL, Result, image, likeliest};

/// What each sub-device reads.
pub fn read_on_halves(selector: &str) -> Result<Vec<Vec<usize>>> {
    let whole = Machine::new(&Config::default()).select(&selector.parse()?)?.remove(0);
    let units = whole.info().compute_units.unwrap_or(1);
    let halves = whole.split(&Split::Equally((units / 2).max(1)))?;

    let model = Model::load(MODEL)?;
    thread::scope(|scope| {
        let servers: Vec<_> = halves.iter().map(|half| scope.spawn(|| serve(&model, half))).collect();
        servers.into_iter().map(|server| server.join().map_err(|_| "a thread panicked")?).collect()
    })
}

fn serve(model: &Model, half: &Device) -> Result<Vec<usize>> {
    // A sub-device is a device like any other.
    let mut config = Config::default();
    config.devices = vec![half.clone().into()];
    config.fallback = false;
    let session = Session::with_config(model, &config)?;

    let read = |index| likeliest(session.run([("image", image(index)?)])?.tensor("probabilities")?);
    let digits = (0..DIGITS.len()).map(read).collect::<Result<_>>()?;
    println!("{} ({:?} compute units) read {digits:?}", half.id(), half.info().compute_units);
    Ok(digits)
}

fn main() -> Result<()> {
    read_on_halves(&std::env::args().nth(1).unwrap_or("cpu".into())).map(drop)
}

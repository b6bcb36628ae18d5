//! Asks each device what it is, and chooses one by a score.
//!
//! `cargo run --example device_query`

mod shared;

use abreast::hal::Aspect;
use abreast::{Config, Device, Machine, Selector};

use self::shared::Result;

/// Lists the devices, and gives the one with the best score.
pub fn choose() -> Result<Device> {
    let machine = Machine::new(&Config::default());
    for device in machine.devices() {
        // What a driver can't say is `None`.
        let info = device.info();
        println!("{device:?}");
        println!("  compute units: {:?}, memory: {:?} bytes", info.compute_units, info.memory_bytes);
        println!("  vectors of f32: {:?}", info.native_vector_widths.map(|widths| widths.f32));
        println!("  aspects: {:?}", info.aspects);
    }
    for missing in machine.unavailable() {
        println!("no {}: {}", missing.backend, missing.reason);
    }

    // Real hardware with double precision: one with matrix units if there is any, and then the widest.
    let selector = Selector::scored(|device| {
        let suits = device.has(Aspect::F64) && !device.info().software;
        let bonus = if device.has(Aspect::MatrixUnits) { 1 << 20 } else { 0 };
        suits.then(|| bonus + i64::from(device.info().compute_units.unwrap_or(1)))
    });
    // A selector also goes in `Config::devices`.
    Ok(machine.select(&selector)?.remove(0))
}

fn main() -> Result<()> {
    println!("chose {:?}", choose()?);
    Ok(())
}

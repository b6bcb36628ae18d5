//! `abreast devices`.

use abreast::{Config, Device, Machine, Selector};
use serde_json::{Value, json};

use crate::console::Console;
use crate::failure::Result;

pub fn list(selector: Option<&Selector>, console: &mut Console) -> Result<()> {
    let machine = Machine::new(&Config::default());
    let (devices, unavailable) = match selector {
        Some(selector) => (machine.select(selector)?, Vec::new()),
        None => (machine.devices(), machine.unavailable()),
    };
    if console.json {
        let unavailable = unavailable.iter().map(|entry| json!({"backend": entry.backend, "reason": entry.reason}));
        let (devices, unavailable): (Value, Value) = (devices.iter().map(describe).collect(), unavailable.collect());
        console.document(&json!({"devices": devices, "unavailable": unavailable}));
        return Ok(());
    }
    console.table(devices.iter().map(|device| {
        let info = device.info();
        let details = [
            info.architecture.clone(),
            info.compute_units.map(|units| super::count(units as usize, "compute unit")),
            info.memory_bytes.map(super::size),
            info.software.then(|| "software: used only when named".into()),
        ];
        let details: Vec<String> = details.into_iter().flatten().collect();
        [device.id().to_string(), info.kind.name().into(), info.name.clone(), details.join(", ")]
    }));
    for entry in unavailable {
        console.line("");
        console.line(format!("No {} device: {}", entry.backend, entry.reason.replace('\n', " ")));
    }
    Ok(())
}

fn describe(device: &Device) -> Value {
    let mut described = json!({"id": device.id(), "backend": device.id().backend});
    if let (Value::Object(described), Value::Object(info)) = (&mut described, json!(device.info())) {
        described.extend(info);
    }
    described
}

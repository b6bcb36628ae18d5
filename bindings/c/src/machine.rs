//! Finding devices.

use abreast::Machine;

use crate::config::AbreastConfig;
use crate::device::AbreastDeviceList;
use crate::error::Outcome;
use crate::pointer::{Give, Keep, Take};
use crate::selector::AbreastSelector;

/// Finds devices. A back end's driver is loaded only when a question needs it.
pub struct AbreastMachine(pub(crate) Machine);

/// A view of this computer, whose devices use the config's threads, cache, options and plugins.
#[unsafe(no_mangle)]
pub extern "C" fn abreast_machine_new(config: Keep<AbreastConfig>, machine: Give<AbreastMachine>) -> Outcome {
    machine.fill("machine", || {
        let machine = Machine::new(&config.get("config")?.0);
        // This checks the options.
        machine.host()?;
        Ok(AbreastMachine(machine))
    })
}

/// Every device of every back end, the CPU first.
#[unsafe(no_mangle)]
pub extern "C" fn abreast_machine_devices(machine: Keep<AbreastMachine>, devices: Give<AbreastDeviceList>) -> Outcome {
    devices.fill("devices", || Ok(AbreastDeviceList(machine.get("machine")?.0.devices())))
}

/// The devices that a selector chooses: at least one, or `ABREAST_NO_DEVICE` with what to install.
#[unsafe(no_mangle)]
pub extern "C" fn abreast_machine_select(
    machine: Keep<AbreastMachine>,
    selector: Keep<AbreastSelector>,
    devices: Give<AbreastDeviceList>,
) -> Outcome {
    devices.fill("devices", || Ok(AbreastDeviceList(machine.get("machine")?.0.select(&selector.get("selector")?.0)?)))
}

/// Deletes a machine. Its devices stay usable.
#[unsafe(no_mangle)]
pub extern "C" fn abreast_machine_delete(machine: Take<AbreastMachine>) {
    machine.delete();
}

//! What the traits promise of any device, whatever operators it has.

mod application;
mod devices;
mod execution;
mod increment;
mod mapping;
mod memory;

use std::collections::BTreeSet;

use abreast_hal::{Aspect, Buffer, Device, Error};

use crate::check::{Check, Outcome, Part, Verdict};

type Clause = (&'static str, fn(&Device) -> Verdict<()>);

pub(crate) fn checks() -> Vec<Check> {
    let check =
        |&(name, body): &Clause| Check::new(Part::Contract, name, move |device| body(device).map(|()| BTreeSet::new()));
    let clauses = [devices::CLAUSES, memory::CLAUSES, mapping::CLAUSES, execution::CLAUSES, application::CLAUSES];
    clauses.into_iter().flatten().map(check).collect()
}

/// The result of a call that a device may lack.
fn offered<T>(result: abreast_hal::Result<T>) -> Verdict<T> {
    result.map_err(|error| match error {
        Error::Unsupported(_) => Outcome::Unsupported(error.to_string()),
        _ => error.into(),
    })
}

/// Ends the check unless the device claims the aspect. One that does can't then decline.
fn needs(device: &Device, aspect: Aspect) -> Verdict<()> {
    device.has(aspect).then_some(()).ok_or_else(|| Outcome::Unsupported(format!("it lacks the aspect {aspect:?}")))
}

fn contents(buffer: &Buffer) -> Verdict<Vec<u8>> {
    let mut bytes = vec![0; buffer.len()];
    buffer.read(&mut bytes)?;
    Ok(bytes)
}

fn pattern(length: usize) -> Vec<u8> {
    (0..length).map(|index| (index % 251) as u8).collect()
}

/// Fails the check unless the condition holds.
macro_rules! require {
    ($condition:expr, $($message:tt)+) => {
        if !$condition {
            return Err($crate::Outcome::Failed(format!($($message)+)));
        }
    };
}

use require;

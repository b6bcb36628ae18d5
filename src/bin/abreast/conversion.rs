//! Inputs that were saved with another element type than the model's, as NumPy's defaults often are.

use std::collections::BTreeSet;
use std::sync::{Mutex, PoisonError};

use abreast::graph::Op;
use abreast::graph::ops::Cast;
use abreast::{DataType, Port, Tensor, Value};

use crate::console::note;
use crate::failure::{Result, refuse};

/// `value` with the input's element type. Floats may be rounded; nothing else may change.
pub fn for_input(value: Value, port: &Port) -> Result<Value> {
    let (Value::Tensor(given), Some(wanted)) = (&value, port.dtype) else { return Ok(value) };
    if given.dtype() == wanted {
        return Ok(value);
    }
    let converted = Op::from(Cast { to: wanted, saturate: false }).evaluate(std::slice::from_ref(given))?;
    if let Some(lost) = first_lost(given, &converted)? {
        refuse!("input {:?} takes {wanted}, which can't hold the {} value {lost}", port.name, given.dtype());
    }
    note_once(format!("note: converting input {:?} from {} to {wanted}", port.name, given.dtype()));
    Ok(converted.into())
}

fn first_lost(given: &Tensor, converted: &Tensor) -> Result<Option<String>> {
    let rounds = [given.dtype(), converted.dtype()].into_iter().all(DataType::is_float);
    let floats = given.to_wide::<f64>()?.into_iter().zip(converted.to_wide::<f64>()?);
    if rounds {
        let mut overflows = floats.filter(|(before, after)| before.is_finite() != after.is_finite());
        return Ok(overflows.next().map(|(before, _)| format!("{before:e}")));
    }
    // Floats show a lost fraction, and integers a change in the last of 64 bits.
    let integers = given.to_wide::<i128>()?.into_iter().zip(converted.to_wide::<i128>()?);
    let changed = floats.zip(integers).find(|(floats, integers)| floats.0 != floats.1 || integers.0 != integers.1);
    Ok(changed.map(|(floats, integers)| match given.dtype().is_float() {
        true => floats.0.to_string(),
        false => integers.0.to_string(),
    }))
}

/// A stream would otherwise say it for every request.
fn note_once(message: String) {
    static SAID: Mutex<BTreeSet<String>> = Mutex::new(BTreeSet::new());
    if SAID.lock().unwrap_or_else(PoisonError::into_inner).insert(message.clone()) {
        note(&message);
    }
}

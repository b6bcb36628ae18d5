//! Inputs that were saved with another element type than the model's, as NumPy's defaults often are.

use abreast_graph::ops::Cast;
use abreast_graph::{DataType, Op, Port, Tensor};

use crate::{Error, Result};

/// Gives a tensor the element type of a model's input. Floats may be rounded; any other change is an error.
pub fn convert_input(tensor: &Tensor, port: &Port) -> Result<Tensor> {
    let given = tensor.dtype();
    let Some(wanted) = port.dtype.filter(|&wanted| wanted != given) else { return Ok(tensor.clone()) };
    let converted = Op::from(Cast { to: wanted, saturate: false }).evaluate(std::slice::from_ref(tensor))?;
    match first_lost(tensor, &converted)? {
        Some(value) => Err(Error::Conversion { input: port.name.clone(), wanted, given, value }),
        None => Ok(converted),
    }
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

//! State.

use abreast::{State, Value};

use crate::error::Outcome;
use crate::pointer::{Array, Change, Give, Keep, Take, Text};
use crate::session::{AbreastInput, AbreastOutputs, AbreastSession, named};
use crate::tensor::AbreastTensor;

/// The values that one stream carries from run to run. They stay on their devices in between.
pub struct AbreastState(State);

/// An output that is the next run's value of an input.
#[repr(C)]
pub struct AbreastStatePair<'a> {
    output: Text<'a>,
    input: Text<'a>,
}

/// A state of `count` pairs, with no values yet. Any number of states may share a session.
#[unsafe(no_mangle)]
pub extern "C" fn abreast_state_new(
    session: Keep<AbreastSession>,
    pairs: Array<AbreastStatePair>,
    count: usize,
    state: Give<AbreastState>,
) -> Outcome {
    state.fill("state", || {
        // SAFETY: `count` is its length.
        let (session, pairs) = (&session.get("session")?.0, unsafe { pairs.get("pairs", count) }?);
        let names =
            pairs.iter().map(|pair| Ok((pair.output.get("a pair's output")?, pair.input.get("a pair's input")?)));
        Ok(AbreastState(session.state(names.collect::<crate::error::Result<Vec<_>>>()?)?))
    })
}

/// Like `abreast_session_run`, but the state supplies the paired inputs that are not given, and takes the paired
/// outputs. In its first run they are zeros, if the model says enough of their shapes.
#[unsafe(no_mangle)]
pub extern "C" fn abreast_session_run_with_state(
    session: Keep<AbreastSession>,
    state: Change<AbreastState>,
    inputs: Array<AbreastInput>,
    count: usize,
    outputs: Give<AbreastOutputs>,
) -> Outcome {
    outputs.fill("outputs", || {
        // SAFETY: `count` is its length.
        let (session, inputs) = (&session.get("session")?.0, unsafe { inputs.get("inputs", count) }?);
        let options = abreast::RunOptions::default().state(&mut state.get("state")?.0);
        AbreastOutputs::new(session.run_with(named(inputs)?, options)?, session.model())
    })
}

/// A copy of what the next run will get as this input; NULL before the first run. The session must still exist.
#[unsafe(no_mangle)]
pub extern "C" fn abreast_state_get(state: Keep<AbreastState>, input: Text, tensor: Give<AbreastTensor>) -> Outcome {
    tensor.fill_if_any("tensor", || match state.get("state")?.0.get(input.get("input")?)? {
        Value::Absent => Ok(None),
        value => Ok(Some(value.into_tensor()?.into())),
    })
}

/// Forgets a state's values, so that the next run starts a new stream.
#[unsafe(no_mangle)]
pub extern "C" fn abreast_state_reset(state: Change<AbreastState>) -> Outcome {
    state.with("state", |state| {
        state.0.reset();
        Ok(())
    })
}

/// Deletes a state.
#[unsafe(no_mangle)]
pub extern "C" fn abreast_state_delete(state: Take<AbreastState>) {
    state.delete();
}

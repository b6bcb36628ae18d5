//! Sessions.

use std::ffi::{CString, c_char};

use abreast::{Outputs, Report, Session, Tensor, Value};
use serde_json::json;

use crate::config::AbreastConfig;
use crate::device::AbreastDeviceList;
use crate::error::{Outcome, Result};
use crate::machine::AbreastMachine;
use crate::model::AbreastModel;
use crate::pointer::{Array, Give, Keep, Lend, Lent, Take, Text, c_string};
use crate::tensor::AbreastTensor;

/// A model on a set of devices.
pub struct AbreastSession(pub(crate) Session);

/// What one run gave.
pub struct AbreastOutputs {
    /// Its values may be the caller's wrapped memory, so only `values` is read after the run.
    run: Outputs,
    model: abreast::Model,
    values: Vec<Value>,
}

impl AbreastOutputs {
    pub(crate) fn new(run: Outputs, model: &abreast::Model) -> Result<Self> {
        let values = run.values().iter().map(Value::unlent).collect::<abreast::graph::Result<_>>()?;
        Ok(Self { run, model: model.clone(), values })
    }
}

/// Where each node runs, and why.
pub struct AbreastPlan(CString);

impl From<Report> for AbreastPlan {
    fn from(report: Report) -> Self {
        Self(c_string(&json!(report).to_string()))
    }
}

/// One input of a run.
#[repr(C)]
pub struct AbreastInput<'a> {
    name: Text<'a>,
    tensor: Keep<'a, AbreastTensor>,
}

pub(crate) fn named<'a>(inputs: &[AbreastInput<'a>]) -> Result<Vec<(&'a str, Tensor)>> {
    let read = |input: &AbreastInput<'a>| {
        Ok((input.name.get("an input's name")?, input.tensor.get("an input's tensor")?.for_a_run()?))
    };
    inputs.iter().map(read).collect()
}

/// A session with devices and threads of its own. Its first run with each set of shapes plans for them.
#[unsafe(no_mangle)]
pub extern "C" fn abreast_session_new(
    model: Keep<AbreastModel>,
    config: Keep<AbreastConfig>,
    session: Give<AbreastSession>,
) -> Outcome {
    session.fill("session", || {
        Ok(AbreastSession(Session::with_config(&model.get("model")?.model, &config.get("config")?.0)?))
    })
}

/// A session on a machine's devices. Those of one machine share threads, kernels and a model's weights.
#[unsafe(no_mangle)]
pub extern "C" fn abreast_session_new_on(
    model: Keep<AbreastModel>,
    config: Keep<AbreastConfig>,
    machine: Keep<AbreastMachine>,
    session: Give<AbreastSession>,
) -> Outcome {
    session.fill("session", || {
        let (model, config, machine) = (model.get("model")?, config.get("config")?, machine.get("machine")?);
        Ok(AbreastSession(Session::on_machine(&model.model, &config.0, &machine.0)?))
    })
}

/// Every device that a session may use.
#[unsafe(no_mangle)]
pub extern "C" fn abreast_session_devices(session: Keep<AbreastSession>, devices: Give<AbreastDeviceList>) -> Outcome {
    devices.fill("devices", || Ok(AbreastDeviceList(session.get("session")?.0.devices().to_vec())))
}

/// Runs the model on `count` inputs, which are checked first. Any number of threads may run one session at once.
#[unsafe(no_mangle)]
pub extern "C" fn abreast_session_run(
    session: Keep<AbreastSession>,
    inputs: Array<AbreastInput>,
    count: usize,
    outputs: Give<AbreastOutputs>,
) -> Outcome {
    outputs.fill("outputs", || {
        // SAFETY: `count` is its length.
        let (session, inputs) = (&session.get("session")?.0, unsafe { inputs.get("inputs", count) }?);
        AbreastOutputs::new(session.run(named(inputs)?)?, session.model())
    })
}

/// Places and compiles the model for `count` such inputs, so that the first run need not, and says how.
#[unsafe(no_mangle)]
pub extern "C" fn abreast_session_plan(
    session: Keep<AbreastSession>,
    inputs: Array<AbreastInput>,
    count: usize,
    plan: Give<AbreastPlan>,
) -> Outcome {
    plan.fill("plan", || {
        // SAFETY: `count` is its length.
        let inputs = unsafe { inputs.get("inputs", count) }?;
        Ok(session.get("session")?.0.plan(named(inputs)?)?.into())
    })
}

/// Deletes a session.
#[unsafe(no_mangle)]
pub extern "C" fn abreast_session_delete(session: Take<AbreastSession>) {
    session.delete();
}

/// The output with this name, with no copy; NULL if it is an empty optional, or went to a state. It can be another run's input.
#[unsafe(no_mangle)]
pub extern "C" fn abreast_outputs_get(
    outputs: Keep<AbreastOutputs>,
    name: Text,
    tensor: Give<AbreastTensor>,
) -> Outcome {
    tensor.fill_if_any("tensor", || {
        let outputs = outputs.get("outputs")?;
        match &outputs.values[outputs.model.output_position(name.get("name")?)?] {
            Value::Absent => Ok(None),
            value => Ok(Some(value.tensor()?.clone().into())),
        }
    })
}

/// The plan that a run followed, with any failures from which it recovered.
#[unsafe(no_mangle)]
pub extern "C" fn abreast_outputs_plan(outputs: Keep<AbreastOutputs>, plan: Give<AbreastPlan>) -> Outcome {
    plan.fill("plan", || Ok(outputs.get("outputs")?.run.plan().into()))
}

/// Deletes a run's outputs.
#[unsafe(no_mangle)]
pub extern "C" fn abreast_outputs_delete(outputs: Take<AbreastOutputs>) {
    outputs.delete();
}

/// A plan as `abreast plan --json` writes it.
#[unsafe(no_mangle)]
pub extern "C" fn abreast_plan_json(plan: Keep<AbreastPlan>, json: Lend<c_char>) -> Outcome {
    json.fill("json", || Ok(Lent::text(&plan.get("plan")?.0)))
}

/// Deletes a plan.
#[unsafe(no_mangle)]
pub extern "C" fn abreast_plan_delete(plan: Take<AbreastPlan>) {
    plan.delete();
}

//! Outputs that are the next run's inputs.

use std::sync::atomic::Ordering::SeqCst;

use abreast::graph::ops::{Binary, Combine, Reduction, ScatterElements};
use abreast::hal::Error;
use abreast::{DataType, Model, RunOptions, Session, State, Tensor, TensorType, Value};

use crate::stand_in::{StandIn, config};
use crate::support::model;
use crate::text_model::{graph, nodes};

fn floats(values: &[f32]) -> Tensor {
    Tensor::vector(values.to_vec())
}

/// `output_0` is the running sum of `input_0`, kept in `input_1`, and `output_1` is twice that.
fn running_sum() -> Model {
    let bytes = model(&[(DataType::F32, &[2]), (DataType::F32, &[2])], |b, x| {
        let sum = b.add(Binary::Add, x)?;
        Ok(vec![sum, b.add(Binary::Add, &[sum, sum])?])
    });
    Model::from_bytes(bytes).unwrap()
}

fn add(session: &Session, state: &mut State, term: f32) -> abreast::Result<f32> {
    let outputs = session.run_with([("input_0", floats(&[term; 2]))], RunOptions::default().state(state))?;
    assert_eq!(outputs.value("output_0")?, &Value::Absent);
    Ok(outputs.tensor("output_1")?.as_slice::<f32>()?[0] / 2.0)
}

#[test]
fn states_share_a_session_and_never_leave_the_device() {
    let device = StandIn::named("device");
    for devices in ["device", "cpu"] {
        let session = Session::with_config(&running_sum(), &config(devices, &[&device])).unwrap();
        let mut states = [(); 2].map(|()| session.state([("output_0", "input_1")]).unwrap());
        assert_eq!(states[0].get("input_1").unwrap(), Value::Absent);
        for run in 1..=20 {
            for (state, term) in states.iter_mut().zip([1.0, -3.0]) {
                assert_eq!(add(&session, state, term).unwrap(), term * run as f32);
            }
        }
        // One input and one output in each run, and each state's first zeros.
        assert_eq!(device.state.copies.swap(0, SeqCst), if devices == "cpu" { 0 } else { 2 * 40 + 2 });
        assert_eq!(states[1].get("input_1").unwrap(), floats(&[-60.0; 2]).into());
        states[0].reset();
        assert_eq!(add(&session, &mut states[0], 7.0).unwrap(), 7.0);
        device.state.copies.store(0, SeqCst);
    }
}

#[test]
fn a_cache_that_grows_is_allocated_only_a_few_times() {
    let model = graph("x past", nodes("present = Pad past x"), "present").into_model();
    let device = StandIn::named("device");
    let session = Session::with_config(&model, &config("device", &[&device])).unwrap();
    let mut state = session.state([("present", "past")]).unwrap();
    let pads = || ("x", Tensor::vector(vec![0i64, 16]));
    let error = session.run_with([pads()], RunOptions::default().state(&mut state)).unwrap_err().to_string();
    assert!(error.contains("\"past\"") && error.contains("give it in the state's first run"), "{error}");
    session.run_with([pads(), ("past", floats(&[5.0]))], RunOptions::default().state(&mut state)).unwrap();
    for _ in 1..500 {
        session.run_with([pads()], RunOptions::default().state(&mut state)).unwrap();
    }
    let past = state.get("past").unwrap().into_tensor().unwrap();
    assert_eq!((past.shape(), past.as_slice::<f32>().unwrap()[..2].to_vec()), (&[8001][..], vec![5.0, 0.0]));
    assert!(device.state.allocations.load(SeqCst) < 24, "{:?}", device.state.allocations);
}

#[test]
fn a_write_at_a_position_updates_the_cache_in_place() {
    let bytes = model(&[(DataType::F32, &[1024]), (DataType::I64, &[1]), (DataType::F32, &[1])], |b, x| {
        let cache = b.add(ScatterElements { axis: 0, combine: Combine::Replace }, x)?;
        Ok(vec![cache, b.reduce(Reduction::Sum, cache, &[0])?])
    });
    let device = StandIn::named("device");
    for devices in ["device", "cpu"] {
        let session =
            Session::with_config(&Model::from_bytes(bytes.clone()).unwrap(), &config(devices, &[&device])).unwrap();
        let mut state = session.state([("output_0", "input_0")]).unwrap();
        for position in 0..10i64 {
            let inputs = [("input_1", Tensor::vector(vec![position])), ("input_2", floats(&[2.0]))];
            let outputs = session.run_with(inputs, RunOptions::default().state(&mut state)).unwrap();
            assert_eq!(outputs.tensor("output_1").unwrap(), &floats(&[2.0 * (position + 1) as f32]));
        }
    }
    assert!(device.state.most_bytes.load(SeqCst) < 2 * 4096, "there is one copy of the cache");
}

#[test]
fn a_state_keeps_no_part_of_the_callers_memory() {
    let model = graph("x last", nodes("copy = Identity x; y = Sub x last"), "copy y").into_model();
    let session = Session::with_config(&model, &config("cpu", &[])).unwrap();
    let (mut state, owner) = (session.state([("copy", "last")]).unwrap(), std::sync::Arc::<[u8]>::from([0; 64]));
    let lent = || Tensor::lent(TensorType::new(DataType::U8, [64]), owner.clone()).unwrap();
    session.run_with([("x", lent()), ("last", lent())], RunOptions::default().state(&mut state)).unwrap();
    assert_eq!(std::sync::Arc::strong_count(&owner), 1);
}

#[test]
fn wrong_pairs_and_another_sessions_state_are_refused() {
    let [session, other] = [(); 2].map(|()| Session::with_config(&running_sum(), &config("cpu", &[])).unwrap());
    let refusal = |pairs: &[(&str, &str)]| session.state(pairs.iter().copied()).err().unwrap().to_string();
    assert!(refusal(&[("sum", "input_1")]).contains("no output \"sum\""));
    assert!(refusal(&[("output_0", "input_1"), ("output_1", "input_1")]).contains("paired twice"));
    let mut foreign = other.state([("output_0", "input_1")]).unwrap();
    assert!(add(&session, &mut foreign, 1.0).unwrap_err().to_string().contains("another session"));
}

#[test]
fn a_state_follows_its_nodes_off_a_failing_device_and_is_an_error_on_a_lost_one() {
    let errors =
        [Error::Driver { call: "a call", message: "no".into() }, Error::DeviceLost("it fell off the bus".into())];
    for (error, is_unified) in errors.iter().flat_map(|error| [(error, false), (error, true)]) {
        let device = StandIn { is_unified, ..StandIn::named("device") };
        let session = Session::with_config(&running_sum(), &config("device", &[&device])).unwrap();
        let mut state = session.state([("output_0", "input_1")]).unwrap();
        assert_eq!(add(&session, &mut state, 1.0).unwrap(), 1.0);
        device.state.fail_from_now(error.clone());
        if !matches!(error, Error::DeviceLost(_)) {
            assert_eq!(add(&session, &mut state, 1.0).unwrap(), 2.0);
            continue;
        }
        for failure in [add(&session, &mut state, 1.0).unwrap_err(), state.get("input_1").unwrap_err()] {
            assert!(failure.is_run_failure() && failure.to_string().starts_with("input \"input_1\" was on device:0"));
        }
        state.reset();
        assert_eq!(add(&session, &mut state, 5.0).unwrap(), 5.0);
    }
}

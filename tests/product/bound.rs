//! Sessions on the application's own buffers.

use std::sync::atomic::Ordering::SeqCst;

use abreast::graph::ops::Unary;
use abreast::hal::{Command, MemoryKind};
use abreast::{DeviceTensor, Model, Session, Tensor};

use crate::stand_in::{StandIn, config};
use crate::support::{CONFIGS, Example, layout, wavy};

#[test]
fn a_bound_run_copies_nothing_and_follows_its_buffers() {
    let (device, example) = (StandIn::named("device"), Example::chain([Unary::Tanh, Unary::Sin]));
    let session = Session::with_config(&example.model, &config("cpu,device", &[&device])).unwrap();
    let handle = &session.devices()[1];
    let mut bound = session.bind([("x", DeviceTensor::upload(handle, &wavy(&[16], 9.0)).unwrap())]).unwrap();
    assert_eq!(layout(&bound.plan()), "device:0 Tanh Sin");
    bound.run().unwrap();

    let (input, output) = (handle.upload(&example.input).unwrap(), handle.allocate(64, MemoryKind::Device).unwrap());
    bound.set_input("x", input).unwrap();
    bound.set_output("y", output.clone()).unwrap();
    let clear = Command::Fill { to: output.clone(), byte: 0 };
    let own_list = handle.queue().unwrap().record(vec![clear.clone(), bound.command().unwrap()]).unwrap();
    let cleared = handle.queue().unwrap().record(vec![clear]).unwrap();
    for way in 0..3 {
        let (copies, cleared) = (device.state.copies.load(SeqCst), cleared.submit(&[]).unwrap());
        match way {
            0 => bound.run().unwrap(),
            1 => bound.submit(&[cleared]).unwrap().wait().unwrap(),
            _ => own_list.run().unwrap(),
        }
        assert_eq!(device.state.copies.load(SeqCst), copies);
        example.assert_right(&output.to_tensor(example.input.ty()).unwrap());
    }
    assert!(bound.set_output("y", output.view(0, 4).unwrap()).unwrap_err().to_string().contains("takes 64 bytes"));
}

#[test]
fn a_split_model_is_run_by_the_host_which_copies_what_must_cross() {
    let device = StandIn { declines: &["Sin"], ..StandIn::named("device") };
    let example = Example::chain([Unary::Sin, Unary::Tanh, Unary::Sin]);
    let session = Session::with_config(&example.model, &config("device", &[&device])).unwrap();
    let handle = &session.devices()[0];
    let mut bound = session.bind([("x", DeviceTensor::upload(handle, &example.input).unwrap())]).unwrap();
    bound.set_output("y", handle.allocate(64, MemoryKind::Device).unwrap()).unwrap();
    bound.run().unwrap();
    example.assert_right(&bound.output("y").unwrap().download().unwrap());
    assert!(bound.submit(&[]).unwrap_err().to_string().contains("split over 3 partitions"));
}

#[test]
fn binding_checks_types_and_devices() {
    let model = Model::load(format!("{CONFIGS}/digits.onnx")).unwrap();
    let [session, other] = [(); 2].map(|()| Session::with_config(&model, &config("cpu", &[])).unwrap());
    let bind = |owner: &Session, tensor: Tensor| {
        session
            .bind([("image", DeviceTensor::upload(&owner.devices()[0], &tensor).unwrap())])
            .map(drop)
            .map_err(|error| error.to_string())
    };
    assert_eq!(bind(&session, wavy(&[3, 1, 8, 8], 1.0)), Ok(()));
    assert!(bind(&session, wavy(&[3, 1, 8, 9], 1.0)).unwrap_err().contains("axis 3 must be 8"));
    assert!(bind(&other, wavy(&[3, 1, 8, 8], 1.0)).unwrap_err().contains("Session::devices"));
}

#[test]
fn repeated_runs_read_new_contents_and_get_round_a_failing_device() {
    let (device, example) = (StandIn::named("device"), Example::chain([Unary::Tanh, Unary::Sin]));
    let session = Session::with_config(&example.model, &config("device", &[&device])).unwrap();
    let input = DeviceTensor::upload(&session.devices()[0], &wavy(&[16], 9.0)).unwrap();
    let mut bound = session.bind([("x", input.clone())]).unwrap();
    let mut resident = session.resident(example.inputs()).unwrap();
    for _ in 0..3 {
        let (runs, copies) = (device.state.runs.load(SeqCst), device.state.copies.load(SeqCst));
        bound.run().unwrap();
        resident.run().unwrap();
        assert_eq!((device.state.runs.load(SeqCst), device.state.copies.load(SeqCst)), (runs + 2, copies));
    }
    input.buffer().write(example.input.bytes()).unwrap();
    bound.run().unwrap();
    example.assert_right(&bound.output("y").unwrap().download().unwrap());

    device.state.fail_from_now(abreast::hal::Error::DeviceLost("it fell off the bus".into()));
    resident.run().unwrap();
    assert!(bound.run().unwrap_err().to_string().contains("device:0"));
}

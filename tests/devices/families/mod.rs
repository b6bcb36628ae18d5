//! Random models with symbolic extents, each at many shapes in one session, against the reference.

mod draft;

use abreast::graph::{Interpreter, Program, Reference};
use abreast::{Config, Device, Machine, Model, Session, Value};
use abreast_conformance::Tolerance;
use fastrand::Rng;
use libtest_mimic::{Failed, Trial};

use self::draft::{Draft, WIDTH, random_tensor};
use crate::Bench;

/// Around 0 and 1, the models' own constants, and the widths of vectors and tiles.
const LENGTHS: [usize; 22] = [0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 11, 12, 15, 16, 17, 20, 24, 31, 32, 33, 64, 65];
const SHAPES_OF_A_MODEL: usize = 40;
const MODELS_OF_A_TRIAL: u64 = 6;

pub fn trials(bench: &Bench, backend: &'static str) -> Vec<Trial> {
    let trial = |group: u64| {
        let machine = bench.machine.clone();
        bench.on(backend, &format!("families::random_models_{group}"), move |device| {
            let mut instantiated = 0;
            for seed in group * MODELS_OF_A_TRIAL..(group + 1) * MODELS_OF_A_TRIAL {
                instantiated += at_many_shapes(&machine, &device, seed)?;
            }
            assert!(instantiated >= 10 * MODELS_OF_A_TRIAL, "only {instantiated} shapes took another's plan");
            Ok(())
        })
    };
    let groups = if bench.is_too_slow_on(backend) {
        1
    } else if bench.full {
        100
    } else {
        16
    };
    (0..groups).map(trial).collect()
}

/// Gives the number of stages whose plans were instantiated.
fn at_many_shapes(machine: &Machine, device: &Device, seed: u64) -> Result<u64, Failed> {
    let ((onnx, text), mut random) = (Draft::model(seed), Rng::with_seed(seed));
    let model = Model::from_bytes(onnx.clone())?;
    let session = Session::on_machine(&model, &Config::default().on(&device.id().to_string())?, machine)?;
    let reference = Interpreter::new(Program::from_bytes(onnx)?.into());
    for _ in 0..SHAPES_OF_A_MODEL {
        let batch = if random.usize(..30) == 0 { 0 } else { random.usize(1..4) };
        let [first, second] = [(); 2].map(|()| LENGTHS[random.usize(..LENGTHS.len())]);
        let [height, width] = [(); 2].map(|()| LENGTHS[random.usize(..15)]);
        let shapes: [&[usize]; 3] = [&[batch, first, WIDTH], &[batch, second, WIDTH], &[batch, WIDTH, height, width]];
        let inputs = shapes.map(|shape| Value::from(random_tensor(&mut random, shape, 1.0)));
        let expected = reference.run(&mut Reference, inputs.to_vec());
        let verdict = match (session.run(["a", "b", "c"].into_iter().zip(inputs)), expected) {
            (Ok(outputs), Ok(expected)) => Tolerance::each(1e-4, 1e-4).compare(outputs.values(), &expected),
            (Err(_), Err(_)) => Ok(()),
            (Ok(_), Err(error)) => Err(format!("it ran, but the reference says: {error}")),
            (Err(error), Ok(_)) => Err(error.to_string()),
        };
        verdict.map_err(|cause| format!("model {seed} at {shapes:?}: {cause}\n{text}"))?;
    }
    Ok(session.statistics().instantiated)
}

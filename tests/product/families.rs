//! One plan for many shapes.

use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;
use std::time::{Duration, Instant};

use abreast::graph::rewrite::Site;
use abreast::graph::{Graph, ValueId};
use abreast::hal::Error;
use abreast::{Compiled, Config, Model, Outputs, Precision, Session, Tensor};

use crate::stand_in::{StandIn, config};
use crate::support::{Folder, layout, wavy};
use crate::text_model::{graph, node, nodes};

/// `x` as pairs, less its length, through the shape arithmetic that exporters write.
fn pairs() -> Model {
    let text = "shape = Shape x; half = Div shape [2]; to = Concat half [2] axis=0; rows = Reshape x to; \
                length = Cast shape to=1; y = Sub rows length";
    graph("x", nodes(text), "y").into_model()
}

fn run_pairs(session: &Session, length: usize) -> Outputs {
    let x = Tensor::vector(Vec::from_iter((0..length).map(|index| index as f32)));
    let outputs = session.run([("x", x)]).unwrap();
    let expected = Tensor::new([length / 2, 2], Vec::from_iter((0..length).map(|index| index as f32 - length as f32)));
    assert_eq!(outputs.values(), [expected.unwrap().into()]);
    outputs
}

fn with_families() -> StandIn {
    StandIn { compiles_families: true, ..StandIn::named("device") }
}

#[test]
fn a_second_length_plans_for_all_the_others() {
    let session = Session::with_config(&pairs(), &config("cpu", &[])).unwrap();
    (2..200).for_each(|half| drop(run_pairs(&session, 2 * half)));
    let statistics = session.statistics();
    assert!(statistics.planned <= 6 && statistics.planned + statistics.instantiated == 198, "{statistics:?}");

    let error = session.run([("x", wavy(&[7], 1.0))]).unwrap_err().to_string();
    assert!(error.contains("shape [7] can't be reshaped to [3, 2]"), "{error}");
    run_pairs(&session, 0);
}

#[test]
fn a_report_is_of_the_run_s_own_shapes() {
    let folder = Folder::new();
    let session = Session::with_config(&Model::load(folder.path("digits.onnx")).unwrap(), &config("cpu", &[])).unwrap();
    let operations = |batch| session.run([("image", wavy(&[batch, 1, 8, 8], 1.0))]).unwrap().plan().operations;
    let one = operations(1);
    assert_eq!([4, 5, 6].map(operations), [4.0, 5.0, 6.0].map(|batch| batch * one));
    assert_eq!(session.statistics().instantiated, 2);
}

#[test]
fn a_loop_whose_state_grows_is_planned_a_few_times() {
    let body =
        graph("i go x", nodes("last = Gather x i; one = Unsqueeze last [0]; more = Concat x one axis=0"), "go more");
    let repeat = node("y = Loop trips _ x", vec![("body", body)]);
    let session = Session::with_config(&graph("trips x", vec![repeat], "y").into_model(), &config("cpu", &[])).unwrap();
    let outputs =
        session.run([("trips", Tensor::scalar(300i64)), ("x", Tensor::vector(vec![1f32, 2.0, 3.0]))]).unwrap();
    assert_eq!(outputs.values(), [Tensor::vector([1f32, 2.0, 3.0].repeat(101)).into()]);
    assert!(session.statistics().planned <= 10, "{:?}", session.statistics());
}

#[test]
fn a_device_that_needs_fixed_shapes_gets_them() {
    let check = |graph: &Graph| {
        assert!(graph.family().is_fixed() && graph.nodes().len() == 2, "{graph}");
        Ok(graph.clone())
    };
    let device = StandIn { tamper: Some(Arc::new(check)), ..StandIn::named("device") };
    let session = Session::with_config(&pairs(), &config("device", &[&device])).unwrap();
    [4, 6, 8, 6].into_iter().for_each(|length| drop(run_pairs(&session, length)));
    assert_eq!(device.state.compiles.load(SeqCst), 3);
}

#[test]
fn a_rewrite_that_knows_nothing_of_symbols_sees_every_shape() {
    let mut config = config("cpu", &[]);
    config.rewrites.push(Arc::new(|_: &mut Site| Ok::<Option<ValueId>, _>(None)));
    let session = Session::with_config(&pairs(), &config).unwrap();
    [4, 6, 8, 10].into_iter().for_each(|length| drop(run_pairs(&session, length)));
    assert_eq!((session.statistics().planned, session.statistics().instantiated), (4, 0));
}

#[test]
fn a_request_does_not_wait_for_a_plan_that_would_suit_it_better() {
    let device = with_families();
    let session = Session::with_config(&pairs(), &config("device", &[&device])).unwrap();
    [4, 6].into_iter().for_each(|length| drop(run_pairs(&session, length)));
    let compiling = device.state.compiler.lock().unwrap();
    [1000, 1002, 1000].into_iter().for_each(|length| drop(run_pairs(&session, length)));
    assert_eq!(device.state.latest_example.load(SeqCst), 6);
    drop(compiling);

    let started = Instant::now();
    while device.state.latest_example.load(SeqCst) < 1000 {
        assert!(started.elapsed() < Duration::from_secs(60), "the better plan never came");
        run_pairs(&session, 1000);
    }
    assert_eq!(session.statistics().planned, 2);
}

#[test]
fn a_failure_takes_a_device_from_one_shape_and_a_loss_from_the_family() {
    let device = with_families();
    let session = Session::with_config(&pairs(), &config("device", &[&device])).unwrap();
    let backend = |length| run_pairs(&session, length).plan().nodes[0].device.backend.clone();
    assert_eq!([4, 6, 8].map(backend), ["device"; 3]);
    device.state.fail_from_now(Error::Driver { call: "launch", message: "it failed".into() });
    assert_eq!([8, 10, 8].map(backend), ["cpu", "device", "cpu"]);
    device.state.fail_from_now(Error::DeviceLost("it was unplugged".into()));
    assert_eq!([12, 10, 14].map(backend), ["cpu"; 3]);
}

#[test]
fn a_prepared_range_needs_no_more_planning() {
    let device = with_families();
    let session = Session::with_config(&pairs(), &config("device", &[&device])).unwrap();
    session.prepare([("x", wavy(&[4], 1.0)..=wavy(&[600], 1.0))]).unwrap();
    let (planned, compiled) = (session.statistics().planned, device.state.compiles.load(SeqCst));
    assert!(device.state.tunings.load(SeqCst) >= 8 && device.state.runs.load(SeqCst) == 0);
    (2..=300).for_each(|half| drop(run_pairs(&session, 2 * half)));
    assert_eq!((session.statistics().planned, device.state.compiles.load(SeqCst)), (planned, compiled));

    let error = session.prepare([("x", wavy(&[4], 1.0)..=wavy(&[9], 1.0))]).unwrap_err().to_string();
    assert!(error.contains("shape [9] can't be reshaped"), "{error}");
}

#[test]
fn a_compiled_range_compiles_nothing_at_a_later_start() {
    let (folder, first) = (Folder::new(), with_families());
    let session = Session::with_config(&pairs(), &config("device", &[&first])).unwrap();
    run_pairs(&session, 10);
    let file = std::fs::File::create(folder.path("pairs.abreast")).unwrap();
    session.compile([[("x", wavy(&[4], 1.0)..=wavy(&[600], 1.0))]], file).unwrap();

    let (compiled, second) = (Compiled::load(folder.path("pairs.abreast")).unwrap(), with_families());
    let again = Session::with_config(compiled.model(), &compiled.config(config("", &[&second]))).unwrap();
    for length in [70, 600, 4, 22, 310] {
        assert!(layout(&run_pairs(&again, length).plan()).contains("device"));
    }
    assert_eq!(second.state.compiles.load(SeqCst), 0);
}

#[test]
fn only_compile_takes_a_range_on_the_command_line() {
    let folder = Folder::new();
    folder.write("range.yaml", "model: digits.onnx\nshapes: {image: [2..16, 1, 8, 8]}\n");
    for target in ["digits.onnx --shape image=2..16x1x8x8", "range.yaml"] {
        folder.json(&format!("compile {target} --device cpu --output d.abreast"));
        let compiled = Compiled::load(folder.path("d.abreast")).unwrap();
        assert_eq!(compiled.shapes(), [("image".to_owned(), vec![16, 1, 8, 8])]);
        let session = Session::with_config(compiled.model(), &compiled.config(Config::default())).unwrap();
        session.run([("image", wavy(&[5, 1, 8, 8], 1.0))]).unwrap();
        assert_eq!((session.statistics().planned, session.statistics().instantiated), (0, 1));
        folder.refuses(&format!("bench {target}"), &["\"image\" has a range of shapes", "abreast compile"]);
    }
    folder.refuses("compile digits.onnx --shape image=4..2x1x8x8 --output d.abreast", &["is not a shape such as"]);
}

#[test]
fn angles_from_positions_keep_their_precision_under_f16() {
    let text = "shape = Shape x; length = Squeeze shape; counted = Range #0 length #1; positions = Cast counted to=1; \
                column = Unsqueeze positions [1]; angles = MatMul column [0.7]; sines = Sin angles; y = Add sines x";
    let mut config = config("cpu", &[]);
    config.precision = Precision::F16;
    let session = Session::with_config(&graph("x", nodes(text), "y").into_model(), &config).unwrap();
    for length in [3000, 3001, 3002] {
        let outputs = session.run([("x", Tensor::vector(vec![0f32; length]))]).unwrap();
        let last = outputs.tensor("y").unwrap().as_slice::<f32>().unwrap()[length - 1];
        assert!((last - ((length - 1) as f32 * 0.7).sin()).abs() < 2e-3, "{last} at {length}");
    }
}

#[test]
fn a_fraction_of_an_extent_does_not_tie_a_later_stage_to_it() {
    let text = "size = Size x; real = Cast size to=1; root = Sqrt real; at = NonZero x; found = Cast at to=1; y = Div found root";
    let session = Session::with_config(&graph("x", nodes(text), "y").into_model(), &config("cpu", &[])).unwrap();
    for length in 20..50 {
        let outputs = session.run([("x", Tensor::vector(vec![1f32; length]))]).unwrap();
        assert_eq!(outputs.tensor("y").unwrap().as_slice::<f32>().unwrap()[7], 7.0 / (length as f32).sqrt());
    }
    assert!(session.statistics().planned <= 6, "{:?}", session.statistics());
}

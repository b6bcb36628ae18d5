//! `Model` and `Session`.

use abreast::graph::ops::Gather;
use abreast::{Config, DataType, Error, Model, Session, Tensor};

use crate::support::{CONFIGS, model};

fn on_cpu(model: &Model) -> Session {
    Session::with_config(model, &Config::default().on("cpu").unwrap()).unwrap()
}

/// A batch of images, each of which depends only on its place.
fn images(batch: usize) -> [(&'static str, Tensor); 1] {
    [(
        "image",
        Tensor::new([batch, 1, 8, 8], (0..batch * 64).map(|index| (index as f32).sin().abs()).collect()).unwrap(),
    )]
}

#[test]
fn threads_share_a_session_over_many_shapes() {
    let session = on_cpu(&Model::load(format!("{CONFIGS}/digits.onnx")).unwrap());
    let all = session.run(images(50)).unwrap();
    let all = all.tensor("probabilities").unwrap().as_slice::<f32>().unwrap();
    std::thread::scope(|scope| {
        for seed in 0..4 {
            let session = &session;
            scope.spawn(move || {
                let mut random = fastrand::Rng::with_seed(seed);
                for batch in (0..100).map(|_| random.usize(..=50)) {
                    let outputs = session.run(images(batch)).unwrap();
                    let own = outputs.tensor("probabilities").unwrap();
                    assert_eq!(own.shape(), [batch, 10]);
                    assert!(own.as_slice::<f32>().unwrap().iter().zip(all).all(|(own, all)| (own - all).abs() < 1e-5));
                }
            });
        }
    });
}

#[test]
fn a_failed_run_names_its_node_and_leaves_the_session_usable() {
    let bytes = model(&[(DataType::I64, &[1])], |b, x| {
        let table = b.constant(Tensor::vector(vec![5f32, 6.0]));
        Ok(vec![b.add(Gather { axis: 0 }, &[table, x[0]])?])
    });
    let session = on_cpu(&Model::from_bytes(bytes).unwrap());
    let run = |index: i64| session.run([("input_0", Tensor::vector(vec![index]))]);
    assert_eq!(run(2).unwrap_err().to_string(), "node \"Gather\" (Gather): an index is out of range");
    assert_eq!(run(-1).unwrap().tensor("output_0").unwrap(), &Tensor::vector(vec![6f32]));
}

#[test]
fn an_input_given_twice_or_an_unknown_output_is_an_error() {
    let session = on_cpu(&Model::load(format!("{CONFIGS}/digits.onnx")).unwrap());
    assert!(
        matches!(session.run([images(1), images(1)].concat()), Err(Error::Name(message)) if message.contains("twice"))
    );
    let outputs = session.run(images(1)).unwrap();
    assert!(matches!(outputs.tensor("logits"), Err(Error::Name(message)) if message.contains("probabilities")));
}

#[test]
fn a_stream_of_large_requests_reads_only_a_few_ahead() {
    const ELEMENTS: usize = 16 << 20;
    let session = on_cpu(&Model::from_bytes(crate::support::doubling(DataType::F32, &[ELEMENTS])).unwrap());
    let (input, read) = (Tensor::vector(vec![1f32; ELEMENTS]), std::cell::Cell::new(0));
    let requests = (0..80).inspect(|_| read.set(read.get() + 1)).map(|_| [("input_0", input.clone())]);
    for (done, outputs) in session.stream(requests).take(4).enumerate() {
        assert!(outputs.is_ok() && read.get() <= done + 3, "{} were read for result {done}", read.get());
    }
}

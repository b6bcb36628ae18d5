//! Submitting without waiting, and the throughput policy.

use std::cell::Cell;
use std::collections::BTreeSet;
use std::time::{Duration, Instant};

use abreast::graph::ops::Unary;
use abreast::{DataType, Model, Policy, Session, Tensor};

use crate::stand_in::{StandIn, config};
use crate::support::{Example, Folder, doubling, npy};

const fn ms(count: u64) -> Duration {
    Duration::from_millis(count)
}

fn for_throughput(model: &Model, devices: &str, stand_ins: &[&StandIn]) -> Session {
    let mut config = config(devices, stand_ins);
    config.policy = Some(Policy::Throughput);
    Session::with_config(model, &config).unwrap()
}

/// Runs a second, over a stream of requests that are all checked; and the devices that began them.
fn rate(example: &Example, session: &Session) -> (f64, BTreeSet<String>) {
    const REQUESTS: usize = 40;
    example.run(session).unwrap();
    let (started, mut devices) = (Instant::now(), BTreeSet::new());
    for outputs in session.stream([(); REQUESTS].map(|()| example.inputs())).map(Result::unwrap) {
        example.assert_right(outputs.tensor("y").unwrap());
        devices.insert(outputs.first_device().unwrap().id().to_string());
    }
    (REQUESTS as f64 / started.elapsed().as_secs_f64(), devices)
}

#[test]
fn replicas_add_up_and_a_far_slower_one_is_left_out() {
    let fast = StandIn { delay: |_| ms(10), ..StandIn::named("fast") };
    let slow = StandIn { delay: |_| ms(20), ..StandIn::named("slow") };
    let (hopeless, example) =
        (StandIn { delay: |_| ms(300), ..StandIn::named("hopeless") }, Example::chain([Unary::Tanh]));
    let (rate, devices) =
        rate(&example, &for_throughput(&example.model, "fast,slow,hopeless", &[&fast, &slow, &hopeless]));
    assert_eq!(Vec::from_iter(devices), ["fast:0", "slow:0"]);
    assert!(rate > 115.0, "{rate} of at most 150 a second, where the faster alone does 100");
}

#[test]
fn the_stages_of_a_split_model_overlap() {
    let ends = StandIn { declines: &["Sin"], delay: |_| ms(5), ..StandIn::named("ends") };
    let middle = StandIn { declines: &["Tanh"], delay: |_| ms(10), ..StandIn::named("middle") };
    let example = Example::chain([Unary::Tanh, Unary::Sin, Unary::Tanh]);
    let (rate, _) = rate(&example, &for_throughput(&example.model, "ends,middle", &[&ends, &middle]));
    assert!(rate > 75.0, "{rate} of at most 100 a second, where one at a time does 50");
}

#[test]
fn results_keep_their_order_a_bad_request_spoils_no_other_and_the_queue_is_bounded() {
    let fast = StandIn { delay: |_| ms(1), ..StandIn::named("fast") };
    let slow = StandIn { delay: |_| ms(3), ..StandIn::named("slow") };
    let mut config = config("fast,slow", &[&fast, &slow]);
    (config.policy, config.queue_depth) = (Some(Policy::Throughput), 8.try_into().unwrap());
    let session = Session::with_config(&Model::from_bytes(doubling(DataType::I32, &[])).unwrap(), &config).unwrap();
    let read = Cell::new(0);
    let request = |number: i32| {
        read.set(number + 1);
        [("input_0", if number == 13 { Tensor::scalar(1f32) } else { Tensor::scalar(number) })]
    };
    for (number, outputs) in (0..).zip(session.stream((0..100).map(request))) {
        assert!(read.get() <= number + 8);
        assert_eq!(
            outputs.ok().map(|outputs| outputs.tensor("output_0").unwrap().clone()),
            (number != 13).then(|| Tensor::scalar(2 * number))
        );
    }
    assert_eq!(read.get(), 100);
}

#[test]
fn submitting_does_not_wait_and_a_run_outlives_its_session() {
    let (device, example) = (StandIn::named("device"), Example::chain([Unary::Tanh]));
    let session = Session::with_config(&example.model, &config("device", &[&device])).unwrap();
    device.state.hangs.store(true, std::sync::atomic::Ordering::SeqCst);
    let pending = [(); 3].map(|()| session.submit(example.inputs()).unwrap());
    assert!(!pending[0].is_done());
    device.state.hangs.store(false, std::sync::atomic::Ordering::SeqCst);
    drop(session);
    for pending in pending {
        let mut future = std::pin::pin!(pending);
        let polled = future.as_mut().poll(&mut std::task::Context::from_waker(std::task::Waker::noop()));
        let std::task::Poll::Ready(outputs) = polled else { panic!("the session ended before its runs") };
        example.assert_right(outputs.unwrap().tensor("y").unwrap());
    }
}

#[test]
fn a_folder_of_images_gives_a_folder_of_outputs() {
    let folder = Folder::new();
    for name in ["b.png", "a.b é.PNG", ".DS_Store", "notes.txt"] {
        folder.write(&format!("runs/in/{name}"), folder.read("seven.png"));
    }
    let yaml = String::from_utf8(folder.read("quickstart.yaml")).unwrap().replace("file: seven.png", "folder: in");
    folder.write("runs/all.yaml", yaml.replace(" digits.", " ../digits.") + "policy: throughput\noutput: out\n");
    let report = folder.json("run runs/all.yaml");
    let requests = report["requests"].as_array().unwrap();
    assert_eq!(requests.iter().map(|request| &request["name"]).collect::<Vec<_>>(), ["a.b é", "b"]);
    assert!(requests.iter().all(|request| request["outputs"][0]["top"][0][0]["label"] == "seven"));
    folder.json("run quickstart.yaml --output one.npz");
    assert_eq!(
        [folder.read("runs/out/a.b é.npz"), folder.read("runs/out/b.npz")],
        [(); 2].map(|()| folder.read("one.npz"))
    );
    assert!(folder.json("bench runs/all.yaml --runs 20")["runs_per_s"].as_f64().unwrap() > 0.0);

    folder.write("runs/in/a0.png", "not an image");
    std::fs::remove_dir_all(folder.path("runs/out")).unwrap();
    folder.refuses("run runs/all.yaml", &["1 of 3 requests failed", "a0.png"]);
    assert!(folder.path("runs/out/b.npz").exists() && !folder.path("runs/out/a0.npz").exists());
    folder.refuses("run runs/all.yaml --output runs/in", &["runs/in", "it is an input"]);
    folder.refuses("run runs/all.yaml --output all.npz", &["must be one too"]);
    folder.write("runs/in/b.jpg", "").refuses("run runs/all.yaml", &["b.jpg", "b.png", "same output file"]);
}

#[test]
fn folders_are_matched_by_name_and_may_hold_archives() {
    use abreast::graph::ops::Binary;
    let folder = Folder::new();
    let number = |value: f32| npy("<f4", false, "()", &value.to_le_bytes());
    folder.write(
        "sub.onnx",
        crate::support::model(&[(DataType::F32, &[][..]); 2], |b, x| Ok(vec![b.add(Binary::Sub, x)?])),
    );
    folder
        .write("x/1.npy", number(5.0))
        .write("x/2.npy", number(7.0))
        .write("y/1.npy", number(1.0))
        .write("same.npy", number(3.0));
    let differences = |options: &str| {
        let report = folder.json(&format!("run sub.onnx {options}"));
        Vec::from_iter(
            report["requests"].as_array().unwrap().iter().map(|request| request["outputs"][0]["max"].as_f64().unwrap()),
        )
    };
    assert_eq!(differences("--input input_0=x --input input_1=same.npy"), [2.0, 4.0]);
    folder.refuses("run sub.onnx --input input_0=x --input input_1=y", &["y: it has no file to go with", "2.npy"]);
    folder.write("y/2.npy", number(10.0));
    assert_eq!(differences("--input input_0=x --input input_1=y"), [4.0, -3.0]);

    std::fs::create_dir(folder.path("both")).unwrap();
    let mut archive = zip::ZipWriter::new(std::fs::File::create(folder.path("both/r.npz")).unwrap());
    for (name, value) in [("input_0.npy", 9.0), ("input_1.npy", 4.0)] {
        archive.start_file(name, zip::write::SimpleFileOptions::default()).unwrap();
        std::io::Write::write_all(&mut archive, &number(value)).unwrap();
    }
    archive.finish().unwrap();
    assert_eq!(differences("--input both"), [5.0]);
}

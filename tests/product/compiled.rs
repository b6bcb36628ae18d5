//! Compiled files.

use std::sync::atomic::Ordering::SeqCst;
use std::time::Duration;

use abreast::{Compiled, Config, Model, Policy, Session};

use crate::stand_in::{StandIn, config};
use crate::support::{Folder, layout, wavy};

#[test]
fn a_second_start_measures_and_compiles_nothing_and_elsewhere_it_plans_again() {
    let devices = || {
        let fast =
            StandIn { declines: &["Softmax", "Exp"], delay: |_| Duration::from_micros(200), ..StandIn::named("fast") };
        [fast, StandIn { delay: |_| Duration::from_millis(3), ..StandIn::named("slow") }]
    };
    let (folder, inputs) = (Folder::new(), |batch| [("image", wavy(&[batch, 1, 8, 8], 1.0))]);
    let [fast, slow] = devices();
    let mut first = config("slow,fast", &[&fast, &slow]);
    (first.policy, first.fallback) = (Some(Policy::Latency), false);
    let session = Session::with_config(&Model::load(folder.path("digits.onnx")).unwrap(), &first).unwrap();
    session.compile([inputs(2), inputs(3)], std::fs::File::create(folder.path("d.abreast")).unwrap()).unwrap();
    let expected = session.run(inputs(3)).unwrap();
    assert_eq!(
        (session.statistics().measured, expected.plan().partitions.len()),
        (1, 2),
        "{:?}",
        expected.plan().timings
    );
    std::fs::remove_file(folder.path("digits.onnx")).unwrap();

    let (compiled, [fast, slow]) = (Compiled::load(folder.path("d.abreast")).unwrap(), devices());
    let start = |base: Config| Session::with_config(compiled.model(), &compiled.config(base)).unwrap();
    let again = start(config("", &[&fast, &slow]));
    let outputs = again.run(inputs(3)).unwrap();
    assert_eq!((outputs.values(), layout(&outputs.plan())), (expected.values(), layout(&expected.plan())));
    assert_eq!(outputs.plan().timings.len(), expected.plan().timings.len());
    assert_eq!((again.statistics().compiled, again.statistics().measured, fast.state.runs.load(SeqCst)), (0, 0, 1));
    again.run(inputs(4)).unwrap();
    assert!(
        again.statistics().measured == 0 && again.statistics().compiled > 0,
        "a new shape compiles, by the saved verdict"
    );

    let mut bare = config("", &[]);
    // No accelerator of the machine's may stand in for those that are absent.
    bare.backends = Vec::from_iter(
        ["cuda", "vulkan", "opencl"]
            .map(|name| std::sync::Arc::new(StandIn { software: true, ..StandIn::named(name) }) as _),
    );
    for (base, device) in [(config("", &[&slow]), "slow"), (bare, "cpu")] {
        let elsewhere = start(base);
        let outputs = elsewhere.run(inputs(3)).unwrap();
        assert!(
            !elsewhere.follows_compiled_plans()
                && outputs.plan().nodes.iter().all(|node| node.device.backend == device)
        );
        assert_eq!(abreast_conformance::Tolerance::norm(1e-5).compare(outputs.values(), expected.values()), Ok(()));
    }
}

#[test]
fn the_command_keeps_settings_and_shapes_and_options_still_win() {
    let folder = Folder::new();
    folder.json("compile digits.onnx --device cpu --precision f16 --shape image=5x1x8x8 --output d.abreast");
    let direct = folder.json("run quickstart.yaml --device cpu --precision f16");
    let yaml = String::from_utf8(folder.read("quickstart.yaml")).unwrap();
    folder.write("run.yaml", yaml.replace("digits.onnx", "d.abreast"));
    assert_eq!(folder.json("run run.yaml --device cpu")["outputs"], direct["outputs"]);
    let finished = folder.abreast("plan d.abreast");
    assert!(finished.stderr.is_empty() && finished.stdout.contains("Cast"), "{}", finished.stderr);
    let finished = folder.abreast("plan d.abreast --precision model");
    assert!(finished.stderr.contains("planning again") && !finished.stdout.contains("Cast"));
    folder.refuses("compile digits.onnx --output digits.onnx", &["ends in .abreast"]);
}

#[test]
fn damage_is_named_or_made_good() {
    let folder = Folder::new();
    folder.json("compile digits.onnx --device cpu --output d.abreast");
    let whole = folder.read("d.abreast");
    folder
        .write("cut.abreast", &whole[..whole.len() - 9])
        .refuses("plan cut.abreast", &["cut.abreast", "truncated or damaged"]);
    folder.write("model.abreast", folder.read("digits.onnx")).refuses("plan model.abreast", &["not a compiled file"]);
    folder.write("d.onnx", &whole).refuses("plan d.onnx", &["it is a compiled file"]);
    let changed = |position: usize| {
        let mut bytes = whole.clone();
        bytes[position] += 1;
        folder.write("changed.abreast", bytes)
    };
    changed(8).refuses("plan changed.abreast", &["format version 2", "upgrade"]);
    let in_the_plans = 12 + folder.read("digits.onnx").len() + 40;
    assert_eq!(changed(in_the_plans).json("plan changed.abreast")["nodes"], folder.json("plan d.abreast")["nodes"]);
}

//! `examples/plugin`, as a shared library under the command.

use std::env::consts::{DLL_PREFIX, DLL_SUFFIX};
use std::{env, fs};

use serde_json::Value;

use crate::support::Folder;

/// The quick start's files, and the plugin, which cargo builds beside the tests, as `tiny.so`.
fn folder() -> Folder {
    let built = env::current_exe().unwrap().with_file_name(format!("{DLL_PREFIX}tiny_plugin{DLL_SUFFIX}"));
    let folder = Folder::new();
    fs::copy(built, folder.path("tiny.so")).unwrap();
    folder
}

fn operators_on(run: &Value, device: &str) -> Vec<String> {
    let nodes = run["plan"]["nodes"].as_array().unwrap().iter().filter(|node| node["device"] == device);
    nodes.map(|node| node["op"].as_str().unwrap().into()).collect()
}

#[test]
fn it_passes_the_suite() {
    let tally = &folder().json("conform --plugin tiny.so --device tiny")["devices"][0];
    assert_eq!((&tally["id"], &tally["failed"]), (&"tiny:0".into(), &0.into()));
    // It takes five operators in float32, and must pass each case of them.
    let cases = tally["cases"].as_array().unwrap();
    for operator in ["Add", "MatMul", "Mul", "Relu", "Reshape"] {
        let is_own = |name: &str| name.starts_with(&format!("op/{operator}/")) && name.ends_with("/float32");
        let own: Vec<&Value> = cases.iter().filter(|case| is_own(case["name"].as_str().unwrap())).collect();
        assert!(!own.is_empty() && own.iter().all(|case| case["result"] == "passed"), "{own:?}");
    }
    // DFT and DequantizeMatMul run too, since their parts are among those five.
    assert_eq!(tally["operators"], 7);
}

#[test]
fn a_filter_chooses_checks_by_name() {
    let folder = folder();
    let tally =
        &folder.json("conform --plugin tiny.so --device tiny --filter op/Relu/odd/float --timeout 60")["devices"][0];
    assert_eq!((&tally["passed"], &tally["unsupported"]), (&1.into(), &2.into()));
    folder.refuses("conform --plugin tiny.so --device tiny --filter op/Nothing", &["op/Nothing"]);
}

#[test]
fn it_takes_its_share_of_a_split_model() {
    let folder = folder();
    let best = |run: &Value| run["outputs"][0]["top"][0][0].clone();
    let alone = best(&folder.json("run quickstart.yaml --device cpu"));
    let split = folder.json("run quickstart.yaml --plugin tiny.so --device tiny");
    assert_eq!(operators_on(&split, "tiny:0"), ["Relu", "Relu", "Reshape", "MatMul", "Add"]);
    assert_eq!(operators_on(&split, "cpu:0"), ["Conv", "MaxPool", "Conv", "MaxPool", "Softmax"]);
    assert_eq!(split["plan"]["nodes"][0]["declined"]["tiny:0"], "no Conv");
    assert_eq!(best(&split)["label"], "seven");
    assert!((best(&split)["value"].as_f64().unwrap() - alone["value"].as_f64().unwrap()).abs() < 1e-6);

    let limited = folder.json("run quickstart.yaml --plugin tiny.so --device tiny --option tiny.max_elements=200");
    assert_eq!(operators_on(&limited, "tiny:0"), ["Reshape", "MatMul", "Add"]);
    folder
        .refuses("run quickstart.yaml --plugin tiny.so --device tiny --option tiny.max_elements=x", &["max_elements"]);
}

#[test]
fn a_run_file_loads_plugins_only_with_the_users_leave() {
    let folder = folder();
    folder.write("runs/split.yaml", "model: ../digits.onnx\nplugins: [../tiny.so]\ndevices: tiny\ninput: ../seven.png");
    folder.refuses("run runs/split.yaml", &["split.yaml", "tiny.so", "--allow-plugins"]);
    assert_eq!(operators_on(&folder.json("run runs/split.yaml --allow-plugins"), "tiny:0").len(), 5);

    // Loading this would fail, so a run shows that it was left alone.
    folder.write("other.yaml", "model: digits.onnx\nplugin: seven.png\ndevices: tiny\ninput: seven.png");
    assert_eq!(operators_on(&folder.json("run other.yaml --plugin tiny.so"), "tiny:0").len(), 5);
    folder.refuses("run other.yaml --plugin tiny.so --allow-plugins", &["cannot load the plugin seven.png"]);
    folder.write("sly.yaml", "model: digits.onnx\nplugins: tiny.so\nallow_plugins: true");
    folder.refuses("plan sly.yaml", &["unknown field `allow_plugins`"]);
}

#[test]
fn a_compiled_file_uses_the_plugin_only_if_it_is_given_again() {
    let folder = folder();
    folder.json("compile quickstart.yaml --plugin tiny.so --device tiny --output digits.abreast");
    let with = folder.json("run digits.abreast --input seven.png --plugin tiny.so");
    assert_eq!(operators_on(&with, "tiny:0").len(), 5);
    let without = folder.json("run digits.abreast --input seven.png --device cpu");
    assert_eq!(operators_on(&without, "cpu:0").len(), 10);
}

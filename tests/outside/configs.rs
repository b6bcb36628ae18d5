//! The runs in `configs/`, their schema, and the shell completions.

use std::process::Command;

use serde_json::Value;

use crate::support::{CONFIGS, Folder};
use crate::{output_of, script};

fn run(folder: &Folder, config: &str, arguments: &[&str]) -> Value {
    let mut command = Command::new(env!("CARGO_BIN_EXE_abreast"));
    command.args(["run", "--json", "--cache-dir", "cache", config]).args(arguments).current_dir(folder.path(""));
    serde_json::from_str(&output_of(&mut command)).unwrap()
}

#[test]
fn the_pinned_split_runs_where_it_says() {
    if std::thread::available_parallelism().is_ok_and(|cores| cores.get() == 1) {
        return Folder::new().refuses(&format!("run {CONFIGS}/pinned.yaml"), &["cannot split cpu:0"]);
    }
    let run = run(&Folder::new(), &format!("{CONFIGS}/pinned.yaml"), &[]);
    assert_eq!(run["outputs"][0]["top"][0][0]["label"], "seven");
    let nodes = run["plan"]["nodes"].as_array().unwrap();
    let on =
        |device: &str| Vec::from_iter(nodes.iter().filter(|node| node["device"] == device).map(|node| &node["op"]));
    assert_eq!(on("cpu:0.1"), ["MatMul", "Add", "Softmax"]);
    assert_eq!(on("cpu:0.0").len(), nodes.len() - 3);
}

#[test]
fn the_throughput_run_names_each_digit() {
    let run = run(&Folder::new(), &format!("{CONFIGS}/throughput.yaml"), &["--device", "cpu"]);
    let requests = run["requests"].as_array().unwrap();
    assert_eq!(requests.len(), 10);
    for request in requests {
        assert_eq!(request["outputs"][0]["top"][0][0]["label"], request["name"], "{request}");
    }
}

/// The figures are ONNX Runtime's.
#[test]
#[ignore = "downloads 90 MB"]
fn minilm_comes_from_the_hub() {
    let run = run(&Folder::new(), &format!("{CONFIGS}/minilm.yaml"), &["--device", "cpu"]);
    let output = &run["outputs"][0];
    assert_eq!(output["shape"], serde_json::json!([2, 9, 384]));
    for (figure, expected) in [("min", -2.356284), ("max", 5.698562), ("mean", 0.003785814)] {
        assert!((output[figure].as_f64().unwrap() - expected).abs() < 1e-4 * f64::abs(expected), "{output}");
    }
}

#[test]
#[ignore = "needs PyTorch: scripts/test --full"]
fn with_pytorch_the_classifier_names_the_photograph() {
    let folder = Folder::new();
    std::fs::copy(format!("{CONFIGS}/imagenet.yaml"), folder.path("imagenet.yaml")).unwrap();
    output_of(script("export_classifier.py").arg(folder.path("resnet18")));
    let run = run(&folder, "imagenet.yaml", &["--device", "cpu"]);
    assert_eq!(run["outputs"][0]["top"][0][0]["label"], "espresso", "{}", run["outputs"]);
}

#[test]
#[ignore = "needs Python's jsonschema"]
fn the_schema_accepts_what_the_command_does() {
    output_of(script("check_schema.py").arg(env!("CARGO_BIN_EXE_abreast")));
}

#[test]
#[cfg(unix)]
fn bash_completes_commands_and_values() {
    let folder = Folder::new();
    folder.write("completions", folder.abreast("completions bash").stdout);
    let complete = |words: &str| {
        let call = r#"COMP_CWORD=$((${#COMP_WORDS[@]} - 1)); _abreast abreast "${COMP_WORDS[@]: -1}" "${COMP_WORDS[@]: -2:1}""#;
        let program = format!("source ./completions; COMP_WORDS=({words}); {call}; echo ${{COMPREPLY[@]}}");
        output_of(Command::new("bash").args(["-c", &program]).current_dir(folder.path("")))
    };
    assert_eq!(complete("abreast conf"), "conform\n");
    assert_eq!(complete("abreast run --policy th"), "throughput\n");
    assert_eq!(complete("abreast devices --plu"), "--plugin\n");
}

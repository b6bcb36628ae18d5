//! `abreast generate`, as a user runs it.

use std::fs;
use std::io::{Read, Write};
use std::process::Stdio;

use abreast::Tensor;
use abreast::io::{read_tensor, write_tensor};
use serde_json::{Value, json};

use crate::models::Fixture;
use crate::support::{CONFIGS, Folder};

crate::tests!(
    token_files_need_no_tokenizer,
    a_yaml_run_has_the_options_as_keys,
    lines_of_standard_input_are_a_conversation,
    plans_and_profiles_show_the_prompt_and_a_token_apart,
    a_file_in_the_folder_chooses_the_variant,
    bad_requests_are_refused,
    bad_folders_are_refused,
    it_stops_for_ctrl_c_and_for_a_reader_that_has_gone,
);

const TWELVE: &str = "--device cpu --max-tokens 12 --ignore-end";

fn write_tokens(folder: &Folder, name: &str, shape: &[usize], tokens: &[u32]) {
    let ids = tokens.iter().map(|&token| token as i32).collect();
    write_tensor(folder.path(name), &Tensor::new(shape, ids).unwrap()).unwrap();
}

fn token_files_need_no_tokenizer() {
    let fixture = Fixture::tiny("genai");
    let (folder, first, other) = (fixture.copy(), &fixture.cases[0], &fixture.cases[3]);
    fs::remove_file(folder.path("model/tokenizer.json")).unwrap();
    write_tokens(&folder, "one.npy", &[9], &first.prompt);
    write_tokens(&folder, "two.npy", &[2, 9], &[&first.prompt[..], &other.prompt].concat());

    let one = folder.json(&format!("generate model --tokens one.npy --output new.npy {TWELVE}"));
    assert_eq!([&one["tokens"], &one["text"], &one["prompt_tokens"]], [&json!(first.tokens), &json!(""), &json!(9)]);
    assert!(["load_ms", "prompt_ms", "token_ms"].iter().all(|key| one[key].as_f64().unwrap() > 0.0), "{one}");
    assert_eq!(one["reused_tokens"], 0, "warming up must leave nothing in the cache");
    assert_eq!(json!(read_tensor(folder.path("new.npy")).unwrap().as_slice::<i64>().unwrap()), one["tokens"]);

    let two = folder.json(&format!("generate model --tokens two.npy {TWELVE}"));
    assert_eq!(two["sequences"][1]["tokens"], json!(other.tokens));
    let line = |tokens: &[u32]| Vec::from_iter(tokens.iter().map(u32::to_string)).join(" ") + "\n";
    assert_eq!(folder.abreast(&format!("generate model --tokens one.npy {TWELVE}")).stdout, line(&first.tokens));
    let printed = folder.abreast(&format!("generate model --tokens two.npy {TWELVE}")).stdout;
    assert_eq!(printed, line(&first.tokens) + &line(&other.tokens));
    folder.refuses("generate model --prompt Hi", &["no tokenizer.json"]);
    folder.refuses("generate model --tokens one.npy --output one.npy", &["a prompt"]);
}

fn a_yaml_run_has_the_options_as_keys() {
    let folder = Fixture::tiny("optimum").copy();
    let keys = "model: ../model\ndevice: cpu\nmax-tokens: 12\nignore_end: true\ntemperature: 2\ntop_k: 9\nseed: 3\n";
    folder.write("runs/chat.yaml", format!("{keys}system: Be\nprompt: Hi\nprompt_file: [question.txt]\n"));
    folder.write("runs/question.txt", "\u{feff}Why\r\n");
    let options = format!("generate model {TWELVE} --temperature 2 --top-k 9 --seed 3 --system Be");
    let expected = folder.json(&format!("{options} --prompt Hi --prompt Why"));
    assert_eq!(folder.json("generate runs/chat.yaml")["sequences"], expected["sequences"]);
    let overruled = folder.json("generate runs/chat.yaml --prompt Hi --max-tokens 1");
    assert_eq!(overruled["sequences"].as_array().unwrap().len(), 1);
    assert_eq!(overruled["tokens"], json!([expected["tokens"][0]]));
    folder.refuses("run runs/chat.yaml", &["abreast generate"]);

    let speech = Fixture::tiny("whisper-separate");
    let folder = speech.copy();
    folder.write("model/run.yaml", "model: .\ninput: 900.wav\n");
    assert_eq!(folder.json(&format!("generate model/run.yaml {TWELVE}"))["tokens"], json!(speech.cases[0].tokens));
    assert_eq!(folder.json(&format!("generate model/run.yaml {TWELVE} --language DE"))["language"], "de");
    folder.refuses("generate model/run.yaml --language fr", &["no language \"fr\"", "de, en"]);
    folder.refuses("generate model --prompt Hi", &["recording"]);
    folder.refuses("generate model", &["--input FILE.wav"]);
    folder.refuses("generate model --input seven.png", &["seven.png", "not a WAV file"]);
}

fn lines_of_standard_input_are_a_conversation() {
    let folder = Fixture::tiny("genai").copy();
    let mut command = folder.command(&format!("generate model --json {TWELVE}"));
    let mut child = command.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
    child.stdin.take().unwrap().write_all(b"Hello\r\n\nGo on\n").unwrap();
    let document: Value = serde_json::from_slice(&child.wait_with_output().unwrap().stdout).unwrap();
    let [first, second] = &document["sequences"].as_array().unwrap()[..] else { panic!("{document}") };
    assert_eq!(first["tokens"], folder.json(&format!("generate model --prompt Hello {TWELVE}"))["tokens"]);
    assert!(second["reused_tokens"].as_u64() >= first["prompt_tokens"].as_u64(), "{document}");
}

fn plans_and_profiles_show_the_prompt_and_a_token_apart() {
    for name in ["genai", "whisper-merged"] {
        let folder = Fixture::tiny(name).copy();
        let plans = folder.json("plan model --device cpu --html plan.html");
        let operations = |phase: &str| plans[phase]["operations"].as_f64().unwrap();
        assert!(operations("prompt") > 5.0 * operations("token"), "{plans}");
        assert!(folder.path("plan.html").is_file());
        let printed = folder.abreast("plan model --device cpu").stdout;
        assert!(printed.starts_with("The prompt:\n") && printed.contains("\nEach token:\n"), "{printed}");
    }
    let folder = Fixture::tiny("t5-merged").copy();
    let profile = &folder.json(&format!("generate model --prompt Hi --profile {TWELVE}"))["profile"];
    let nodes = |phase: &str| profile[phase]["nodes"].as_array().unwrap().len();
    assert!(nodes("prompt") > nodes("token") && profile["token"]["kernels"][0]["ms"].as_f64() > Some(0.0), "{profile}");
}

fn a_file_in_the_folder_chooses_the_variant() {
    let (folder, fixture) = (Fixture::tiny("transformers-js").copy(), Fixture::tiny("optimum"));
    write_tokens(&folder, "prompt.npy", &[1, 9], &fixture.cases[0].prompt);
    let run = |target: &str| folder.json(&format!("generate {target} --tokens prompt.npy {TWELVE}"));
    assert!(run("model/onnx")["files"][0].as_str().unwrap().ends_with("model_q4.onnx"));
    let named = run("model/onnx/model.onnx");
    assert!(named["tokens"] == json!(fixture.cases[0].tokens) && named["text"] != "", "{named}");
}

fn bad_requests_are_refused() {
    let folder = Fixture::tiny("genai").copy();
    write_tokens(&folder, "long.npy", &[1100], &[1; 1100]);
    write_tokens(&folder, "unknown.npy", &[1], &[300]);
    write_tokens(&folder, "negative.npy", &[1], &[u32::MAX]);
    write_tokens(&folder, "cube.npy", &[1, 1, 1], &[1]);
    folder.write("empty.txt", "");
    for (arguments, cause) in [
        ("--prompt-file empty.txt", "empty.txt: it is empty"),
        ("--tokens long.npy", "the prompt has 1100 tokens, but the model's context of 1100"),
        ("--tokens unknown.npy", "vocabulary has only 300"),
        ("--tokens negative.npy", "-1 is not a token id"),
        ("--tokens cube.npy", "not a vector or a matrix"),
        ("--prompt Hi --temperature -1", "temperature"),
        ("--prompt Hi --top-p 0", "top-p"),
        ("--prompt Hi --repetition-penalty NaN", "repetition penalty"),
        ("--prompt Hi --language en", "speech"),
        ("--prompt Hi --raw --system Be", "--raw"),
        ("--prompt= --raw", "no tokens"),
        ("--prompt Hi --pin absent=cpu", "matches no node"),
        ("--max-tokens 1", "no prompt"),
    ] {
        folder.refuses(&format!("generate model --device cpu {arguments}"), &[cause]);
    }
}

fn bad_folders_are_refused() {
    let folder = Fixture::tiny("t5-separate").copy();
    let refuses = |target: &str, causes: &[&str]| folder.refuses(&format!("generate {target} --prompt Hi"), causes);
    refuses("digits.onnx", &["digits.onnx is not a decoder", "input_ids", "\"image\""]);
    refuses("absent", &["absent", "No such file"]);
    folder.write("empty/config.json", "{}");
    refuses("empty", &["no ONNX decoder"]);
    folder.write("empty/genai_config.json", r#"{"model": {"decoder": {"filename": "../digits.onnx"}}}"#);
    refuses("empty", &["outside the folder"]);
    folder.write("no_cache/model.onnx", folder.read("model/decoder_model.onnx"));
    refuses("no_cache", &["is not a decoder", "no KV cache"]);
    folder.write("model/tokenizer.json", "{}");
    refuses("model", &["tokenizer.json", "not a tokenizer"]);
    fs::remove_file(folder.path("model/encoder_model.onnx")).unwrap();
    refuses("model", &["no encoder_model.onnx"]);
    folder.write("model/generation_config.json", "{\n\"top_k\": \"many\"}");
    refuses("model", &["generation_config.json", "\"many\"", "line 2"]);
}

fn it_stops_for_ctrl_c_and_for_a_reader_that_has_gone() {
    let folder = Fixture::tiny("genai").copy();
    // With its input open, a chat never ends by itself.
    let start = || {
        let mut command = folder.command(&format!("generate model {TWELVE}"));
        let mut child = command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
        child.stdin.as_mut().unwrap().write_all(b"Hello\n").unwrap();
        child.stdout.as_mut().unwrap().read_exact(&mut [0]).unwrap();
        child
    };
    let mut child = start();
    drop(child.stdout.take());
    let mut input = child.stdin.take().unwrap();
    let _ = input.write_all(b"Go on\n");
    let output = child.wait_with_output().unwrap();
    assert!(output.status.success() && output.stderr.is_empty(), "{output:?}");

    #[cfg(unix)]
    {
        let mut child = start();
        let (_input, interrupt) = (child.stdin.take(), format!("kill -INT {}", child.id()));
        assert!(std::process::Command::new("sh").args(["-c", &interrupt]).status().unwrap().success());
        let output = child.wait_with_output().unwrap();
        let signal = std::os::unix::process::ExitStatusExt::signal(&output.status);
        assert!(signal == Some(2) && output.stderr.is_empty(), "{output:?}");
    }
}

pub fn the_runs_in_configs() {
    let (folder, models) = (Folder::new(), Fixture::real("whisper-tiny").folder.with_file_name(""));
    for name in ["chat.yaml", "transcription.yaml"] {
        let run = fs::read_to_string(format!("{CONFIGS}/{name}")).unwrap();
        folder.write(name, run.replace("model: models/", &format!("model: {}/", models.display())));
    }
    folder.write("speech.wav", fs::read(format!("{CONFIGS}/speech.wav")).unwrap());
    folder.write("question.txt", "What is the capital of France?");
    let reply = folder.json("generate chat.yaml --device cpu --seed 1 --prompt-file question.txt");
    assert!(reply["text"].as_str().unwrap().contains("Paris"), "{reply}");
    let transcript = folder.json("generate transcription.yaml --device cpu");
    assert_eq!(transcript["text"], " Hello, this is a short recording. It shows how speech becomes text.");
}

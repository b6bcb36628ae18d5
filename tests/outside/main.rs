//! Abreast with what comes from outside its repository: plugins, the hub, and the runs in `configs/`.
//!
//! The ignored tests need what `scripts/test` installs, and it runs them.

mod c_plugin;
mod configs;
mod example_plugin;
mod exchange;
mod hub;
mod mock_hub;
#[path = "../product/support.rs"]
#[allow(dead_code, reason = "it is shared")]
mod support;
mod wrapped_cpu;

use std::path::PathBuf;
use std::process::Command;

/// Where `scripts/test` keeps its data and its Python.
fn test_data() -> PathBuf {
    std::env::var_os("ABREAST_TEST_DATA").expect("run this with scripts/test").into()
}

/// Runs a program that must succeed, and gives what it printed.
#[track_caller]
fn output_of(command: &mut Command) -> String {
    let output = command.output().unwrap();
    let (stdout, stderr) = (String::from_utf8_lossy(&output.stdout), String::from_utf8_lossy(&output.stderr));
    assert!(output.status.success(), "{command:?} gave {}:\n{stdout}{stderr}", output.status);
    stdout.into()
}

/// One of `scripts/`, in the tests' Python.
fn script(name: &str) -> Command {
    let mut command = Command::new(test_data().join("venv/bin/python"));
    command.arg(PathBuf::from(env!("CARGO_MANIFEST_DIR")).join("scripts").join(name));
    command
}

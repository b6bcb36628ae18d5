//! `abreast completions`.

use clap::CommandFactory;
use clap_complete::Shell;
use serde_json::json;

use crate::args::Cli;
use crate::console::Console;
use crate::failure::Result;

pub fn print(shell: Shell, console: &mut Console) -> Result<()> {
    let mut script = Vec::new();
    clap_complete::generate(shell, &mut Cli::command(), "abreast", &mut script);
    let script = String::from_utf8_lossy(&script);
    match console.json {
        true => console.document(&json!({"script": script})),
        false => console.verbatim(&script),
    }
    Ok(())
}

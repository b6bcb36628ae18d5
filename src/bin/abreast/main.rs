//! The command line.

mod args;
mod commands;
mod console;
mod destinations;
mod expansion;
mod failure;
mod html;
mod inputs;
mod interrupt;
mod job;
mod plugins;
mod private_folder;
mod probe;
mod progress;
mod run_file;
mod spelling;
mod trace;

use std::process::ExitCode;

use clap::Parser;
use tracing_subscriber::filter::LevelFilter;

use crate::args::{Cli, Command};
use crate::console::Console;
use crate::failure::Result;
use crate::job::Job;

fn main() -> ExitCode {
    let cli = Cli::parse();
    let level = if cli.verbose { LevelFilter::DEBUG } else { LevelFilter::WARN };
    tracing_subscriber::fmt()
        .with_max_level(level)
        .with_writer(std::io::stderr)
        .without_time()
        .with_target(cli.verbose)
        .init();
    if let Err(cause) = interrupt::watch() {
        console::note(&format!("warning: Ctrl-C may leave temporary files behind: {cause}"));
    }
    let mut console = Console::new(cli.json);
    let outcome = execute(cli, &mut console);
    console.finish(outcome)
}

fn execute(Cli { command, verbose, seed, .. }: Cli, console: &mut Console) -> Result<()> {
    match command {
        Command::Devices { selector, setup } => commands::devices::list(selector.as_ref(), setup, verbose, console),
        Command::Run { target, output } => commands::run::run(&Job::new(target, seed, console)?, output, console),
        Command::Plan { target, html } => commands::plan::show(&Job::new(target, seed, console)?, html, console),
        Command::Compare { target, output } => {
            commands::compare::compare(&Job::new(target, seed, console)?, output, console)
        }
        Command::Compile { target, output } => {
            commands::compile::save(&Job::new(target, seed, console)?, &output, console)
        }
        Command::Bench { target, timing, output } => {
            commands::bench::time(&Job::new(target, seed, console)?, timing, output, console)
        }
        Command::Cache { cache_dir, clear } => commands::cache::show(cache_dir, clear, console),
        Command::Completions { shell } => commands::completions::print(shell, console),
        Command::Probe { backend, setup } => probe::load_driver(&backend, setup),
        Command::Conform { machine, selection } => commands::conform::check(machine, &selection, console),
    }
}

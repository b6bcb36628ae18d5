//! The commands and their options.

use std::num::NonZeroUsize;
use std::path::PathBuf;

use abreast::Selector;
use clap::{Args, Parser, Subcommand, ValueEnum};
use serde::Deserialize;

use crate::spelling::{Named, Shape};

/// Runs one ONNX model across every accelerator in a machine.
#[derive(Parser)]
#[command(name = "abreast", version)]
pub struct Cli {
    #[command(subcommand)]
    pub command: Command,
    /// Print one JSON document, and nothing else, on standard output
    #[arg(long, global = true)]
    pub json: bool,
    /// Say more, on standard error
    #[arg(short, long, global = true)]
    pub verbose: bool,
}

#[derive(Subcommand)]
pub enum Command {
    /// List the devices, and say why a back end has none
    Devices {
        /// Only these, as in `cuda:0`, `opencl:gpu` or `gpu`
        selector: Option<Selector>,
    },
    /// Run a model, and summarise its outputs and where it ran
    Run {
        #[command(flatten)]
        target: Target,
        /// Write every output to this file, under its own name
        #[arg(long, value_name = "FILE.npz")]
        output: Option<PathBuf>,
    },
    /// Show where each node would run, and why
    Plan {
        #[command(flatten)]
        target: Target,
    },
    /// Time a model
    Bench {
        #[command(flatten)]
        target: Target,
        #[command(flatten)]
        timing: Timing,
        /// Write the outputs of one more run to this file, to check the kernels that were timed
        #[arg(long, value_name = "FILE.npz")]
        output: Option<PathBuf>,
    },
    /// Check each device against the reference
    Conform {
        #[command(flatten)]
        machine: MachineOptions,
        /// Check the cases in this folder, in ONNX's test layout, instead of the suite's own
        #[arg(long, value_name = "DIR")]
        cases: Vec<PathBuf>,
    },
}

/// Which devices, and what they may use.
#[derive(Args)]
pub struct MachineOptions {
    /// Devices to use, in order of preference
    #[arg(long = "device", value_name = "SEL", value_delimiter = ',')]
    pub devices: Vec<Selector>,
    /// Threads that compute on the CPU [default: one for each core]
    #[arg(long, value_name = "N")]
    pub threads: Option<NonZeroUsize>,
    /// Where compiled kernels are kept [default: `abreast` in your cache folder]
    #[arg(long, value_name = "DIR")]
    pub cache_dir: Option<PathBuf>,
}

/// A model, its inputs and its placement.
#[derive(Args)]
pub struct Target {
    /// An .onnx file, or a YAML run whose keys the options override
    #[arg(value_name = "TARGET")]
    pub path: PathBuf,
    #[command(flatten)]
    pub machine: MachineOptions,
    /// Fail if no named device takes a node, instead of running it on the CPU
    #[arg(long)]
    pub no_fallback: bool,
    /// How nodes are placed [default: priority]
    #[arg(long)]
    pub policy: Option<Policy>,
    /// Force a node, or with op:TYPE every node of an operator, onto a device
    #[arg(long = "pin", value_name = "NODE=SEL")]
    pub pins: Vec<Named<Selector>>,
    /// The precision of float32 arithmetic [default: model]
    #[arg(long)]
    pub precision: Option<Precision>,
    /// One input from .npy, .pb or an image, or as FILE.npz, all of them by name
    #[arg(long = "input", value_name = "NAME=FILE")]
    pub inputs: Vec<String>,
    /// The shape of an input that `plan` and `bench` make up
    #[arg(long = "shape", value_name = "NAME=1x3x224x224")]
    pub shapes: Vec<Named<Shape>>,
}

#[derive(Args)]
pub struct Timing {
    /// Runs to time [default: as many as fit in two seconds, at least 10]
    #[arg(long, value_name = "N")]
    pub runs: Option<NonZeroUsize>,
    /// Leave inputs and outputs on the device
    #[arg(long)]
    pub resident: bool,
    /// Also time each kernel
    #[arg(long)]
    pub profile: bool,
}

#[derive(Clone, Copy, Deserialize, ValueEnum)]
#[serde(rename_all = "lowercase")]
pub enum Policy {
    /// Each node goes to the first device that takes it
    Priority,
}

#[derive(Clone, Copy, Deserialize, ValueEnum)]
#[serde(rename_all = "lowercase")]
pub enum Precision {
    /// The model's own
    Model,
    /// Half precision for the heavy operators, with sums in float32
    F16,
}

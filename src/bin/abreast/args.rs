//! The commands and their options.

use std::num::NonZeroUsize;
use std::path::PathBuf;

use abreast::Selector;
use abreast::hal::Split;
use clap::{Args, Parser, Subcommand, ValueEnum};
use serde::Deserialize;

use crate::spelling::{Named, Seconds, Shape, Size};

/// Runs one ONNX model across every accelerator in a machine.
#[derive(Parser)]
#[command(name = "abreast", version)]
pub struct Cli {
    #[command(subcommand)]
    pub command: Command,
    /// Print one JSON document, and nothing else, on standard output
    #[arg(long, global = true)]
    pub json: bool,
    /// Say more: on standard error, and for `devices` all that each reports
    #[arg(short, long, global = true)]
    pub verbose: bool,
    /// Fix the numbers of the random operators that have no seed of their own [default: new ones each time]
    #[arg(long, global = true, value_name = "N")]
    pub seed: Option<u64>,
}

#[derive(Subcommand)]
pub enum Command {
    /// List the devices, and say why a back end has none
    Devices {
        /// Only these, as in `cuda:0`, `opencl:gpu` or `gpu`
        selector: Option<Selector>,
        #[command(flatten)]
        setup: DeviceSetup,
    },
    /// Run a model, and summarise its outputs and where it ran
    Run {
        #[command(flatten)]
        target: Target,
        /// Write the outputs to an .npz file, or a single one to .npy or .pb; for a folder of inputs, into this folder
        #[arg(long, value_name = "FILE.npz")]
        output: Option<PathBuf>,
    },
    /// Show where each node would run, and why
    Plan {
        #[command(flatten)]
        target: Target,
        /// Also run it once, and write a page with the partitions, the transfers and a timeline
        #[arg(long, value_name = "FILE.html")]
        html: Option<PathBuf>,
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
    /// Run on each device and on the reference, and name the first node that differs
    Compare {
        #[command(flatten)]
        target: Target,
        /// Write that node as an ONNX case in a new folder inside this one [default: differences]
        #[arg(long, value_name = "DIR")]
        output: Option<PathBuf>,
    },
    /// Save the model, its plan and its native code as one file
    Compile {
        #[command(flatten)]
        target: Target,
        /// The file to write
        #[arg(long, value_name = "FILE.abreast")]
        output: PathBuf,
    },
    /// Check each device against the reference
    Conform {
        #[command(flatten)]
        machine: MachineOptions,
        #[command(flatten)]
        selection: crate::commands::conform::Selection,
    },
    /// Show where compiled kernels and measurements are kept, and how many there are
    Cache {
        /// The folder [default: `abreast` in your cache folder]
        #[arg(long, value_name = "DIR")]
        cache_dir: Option<PathBuf>,
        /// Remove them all
        #[arg(long)]
        clear: bool,
    },
    /// Print a script with which a shell completes commands and options
    Completions { shell: clap_complete::Shell },
    /// Load one back end's driver, for another process that wants to know whether that is safe
    #[command(hide = true)]
    Probe {
        backend: Selector,
        #[command(flatten)]
        setup: DeviceSetup,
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
    /// Where compiled kernels and measurements are kept [default: `abreast` in your cache folder]
    #[arg(long, value_name = "DIR")]
    pub cache_dir: Option<PathBuf>,
    #[command(flatten)]
    pub setup: DeviceSetup,
}

/// What changes which devices there are.
#[derive(Args)]
pub struct DeviceSetup {
    /// Divide a device into sub-devices such as cpu:0.1, by equally:UNITS, counts:UNITS+UNITS or affinity:numa
    #[arg(long = "split", value_name = "SEL=HOW")]
    pub splits: Vec<Named<Split>>,
    /// Set one of a back end's own options, which `devices -v` lists
    #[arg(long = "option", value_name = "BACKEND.NAME=VALUE", value_parser = Named::up_to_first_equals)]
    pub options: Vec<Named<String>>,
    /// Load a back end from this shared library
    #[arg(long = "plugin", value_name = "FILE")]
    pub plugins: Vec<PathBuf>,
}

/// A model, its inputs and its placement.
#[derive(Args)]
pub struct Target {
    /// An .onnx file, hf://OWNER/REPO/PATH, or a YAML run or a compiled file whose settings the options override
    #[arg(value_name = "TARGET")]
    pub path: PathBuf,
    /// Load the plugins that a YAML run lists, which run as any program does
    #[arg(long)]
    pub allow_plugins: bool,
    #[command(flatten)]
    pub machine: MachineOptions,
    #[command(flatten)]
    pub placing: Placing,
    /// One input from .npy, .pb or an image, or as FILE.npz, all of them by name. A folder is a stream of requests
    #[arg(long = "input", value_name = "NAME=FILE")]
    pub inputs: Vec<String>,
    /// The shape of an input that is to be made up. `compile` takes ranges too, as in 1..4x8..128
    #[arg(long = "shape", value_name = "NAME=1x3x224x224")]
    pub shapes: Vec<Named<Shape>>,
}

/// How nodes are shared among the devices.
#[derive(Args)]
pub struct Placing {
    /// Fail if no named device takes a node, instead of running it on the CPU
    #[arg(long)]
    pub no_fallback: bool,
    /// How nodes are placed [default: priority if a device is named, else latency]
    #[arg(long)]
    pub policy: Option<Policy>,
    /// Force a node, or with op:TYPE every node of an operator, onto a device
    #[arg(long = "pin", value_name = "NODE=SEL")]
    pub pins: Vec<Named<Selector>>,
    /// The precision of float32 arithmetic [default: model]
    #[arg(long)]
    pub precision: Option<Precision>,
    /// The most memory that the model may take on a device, as in opencl:0=64MiB
    #[arg(long = "memory-limit", value_name = "SEL=SIZE")]
    pub memory_limits: Vec<Named<Size>>,
    /// Give up on a device that takes this long over one partition
    #[arg(long, value_name = "SECONDS")]
    pub timeout: Option<Seconds>,
    /// How many passes one run may make through the model's loops [default: 1000000]
    #[arg(long, value_name = "N")]
    pub loop_limit: Option<u64>,
    /// How long measuring may go on [default: 60]
    #[arg(long, value_name = "SECONDS")]
    pub measuring_budget: Option<Seconds>,
    /// How many requests of a stream may be under way [default: 64]
    #[arg(long, value_name = "N")]
    pub queue_depth: Option<NonZeroUsize>,
}

#[derive(Args)]
pub struct Timing {
    /// Runs to time [default: as many as fit in two seconds, at least 10]
    #[arg(long, value_name = "N")]
    pub runs: Option<NonZeroUsize>,
    /// Leave inputs and outputs on the device
    #[arg(long)]
    pub resident: bool,
    /// Also time each of the model's nodes, with the devices' clocks
    #[arg(long)]
    pub profile: bool,
    /// Write that profile as a trace that Perfetto opens
    #[arg(long, value_name = "FILE.json")]
    pub trace: Option<PathBuf>,
}

#[derive(Clone, Copy, Deserialize, ValueEnum)]
#[serde(rename_all = "lowercase")]
pub enum Policy {
    /// Each node goes to the first device that takes it
    Priority,
    /// Measure, and take the placement with which one run finishes soonest
    Latency,
    /// Measure, and run a stream of requests on all devices at once
    Throughput,
}

#[derive(Clone, Copy, Deserialize, ValueEnum)]
#[serde(rename_all = "lowercase")]
pub enum Precision {
    /// The model's own
    Model,
    /// Half precision for the heavy operators, with sums in float32
    F16,
    /// The same with bfloat16, which has the range of float32
    Bf16,
}

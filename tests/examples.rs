//! The examples, on each back end that runs kernels of Abreast's own.

#![allow(dead_code, clippy::duplicate_mod, reason = "each example has its own `main` and `shared`")]

#[path = "../examples/device_buffers.rs"]
mod device_buffers;
#[path = "../examples/device_query.rs"]
mod device_query;
#[path = "../examples/frame_pipeline/main.rs"]
mod frame_pipeline;
#[path = "../examples/graph_in_rust.rs"]
mod graph_in_rust;
#[path = "../examples/shared/mod.rs"]
mod shared;
#[path = "../examples/sub_devices.rs"]
mod sub_devices;
#[path = "../examples/submit.rs"]
mod submit;

use abreast::hal::Aspect;
use abreast::{Config, Machine, Tensor};
use abreast_conformance::is_required;
use libtest_mimic::{Arguments, Trial};

use self::shared::{DIGITS, Result, SIDE};

type Test = fn(&Config) -> Result<()>;

const ON_EACH: [(&str, Test); 4] = [
    ("device_buffers", device_buffers),
    ("submit", submit),
    ("graph_in_rust", graph_in_rust),
    ("frame_pipeline", frames),
];

fn device_buffers(config: &Config) -> Result<()> {
    assert_eq!(device_buffers::read_digits(config)?, DIGITS);
    Ok(())
}

fn submit(config: &Config) -> Result<()> {
    assert_eq!(submit::read_digits(config)?, [DIGITS; 2]);
    Ok(())
}

/// Each filter gives eight times the slope along its axis.
fn graph_in_rust(config: &Config) -> Result<()> {
    let ramp = (0..SIDE * SIDE).map(|at| (3 * (at % SIDE) + 4 * (at / SIDE)) as f32).collect();
    let edges = graph_in_rust::find_edges(config, Tensor::new([1, 1, SIDE, SIDE], ramp)?)?;
    assert_eq!(edges.elements(), 36);
    assert!(edges.as_slice::<f32>()?.iter().all(|edge| (edge - 40.0).abs() < 1e-4), "{edges:?}");
    Ok(())
}

fn frames(config: &Config) -> Result<()> {
    assert_eq!(frame_pipeline::read_frames(config, 3 * DIGITS.len())?, DIGITS.repeat(3));
    Ok(())
}

fn device_query() -> Result<()> {
    let chosen = device_query::choose()?;
    assert!(chosen.has(Aspect::F64) && !chosen.info().software, "{chosen:?}");
    Ok(())
}

fn sub_devices() -> Result<()> {
    let read = sub_devices::read_on_halves("cpu")?;
    assert!(!read.is_empty() && read.iter().all(|digits| *digits == DIGITS), "{read:?}");
    Ok(())
}

fn main() -> Result<()> {
    let mut trials =
        vec![Trial::test("device_query", || Ok(device_query()?)), Trial::test("sub_devices", || Ok(sub_devices()?))];
    for backend in ["cpu", "cuda", "vulkan", "opencl"] {
        let mut config = Config::default().on(backend)?;
        config.fallback = false;
        config.cache_dir = Some(concat!(env!("CARGO_TARGET_TMPDIR"), "/kernels").into());
        let absent = Machine::new(&config).select_all(&config.devices).is_err() && !is_required(backend);
        for (name, test) in ON_EACH.into_iter().filter(|&(name, _)| (backend, name) != ("cpu", "frame_pipeline")) {
            let config = config.clone();
            trials
                .push(Trial::test(format!("{backend}::{name}"), move || Ok(test(&config)?)).with_ignored_flag(absent));
        }
    }
    libtest_mimic::run(&Arguments::from_args(), trials).exit()
}

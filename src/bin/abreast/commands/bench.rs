//! `abreast bench`.

use std::num::NonZeroUsize;
use std::path::PathBuf;
use std::time::{Duration, Instant};

use abreast::hal::{DeviceId, StepTime};
use serde_json::json;

use crate::args::Timing;
use crate::console::Console;
use crate::failure::Result;
use crate::files::numpy::PendingArchive;
use crate::job::Job;

/// Devices tune and capture a shape over its first few runs, and clocks take a moment to rise.
const WARM_UP_RUNS: usize = 8;
const WARM_UP_TIME: Duration = Duration::from_millis(100);
/// A model this slow, twice in a row, has little left to gain from warming up.
const SLOW_RUN: Duration = Duration::from_millis(500);

const DEFAULT_TIME: Duration = Duration::from_secs(2);
const DEFAULT_RUNS: std::ops::Range<usize> = 10..100_000;

pub fn time(job: &Job, timing: Timing, output: Option<PathBuf>, console: &mut Console) -> Result<()> {
    let archive = output.as_deref().map(PendingArchive::create).transpose()?;
    let (session, inputs) = (&job.session, job.inputs.completed()?);
    let load = job.load_time + timed(|| session.prepare(inputs.clone()))?;
    let started = Instant::now();
    let outputs = session.run(inputs.clone())?;
    let (first_run, plan) = (started.elapsed(), outputs.plan());
    drop(outputs);

    let (runs, resident) = (timing.runs.or(job.timing.runs), timing.resident || job.timing.resident);
    let mut times = if resident {
        let mut resident = session.resident(inputs.clone())?;
        measure(runs, || resident.run())?
    } else {
        measure(runs, || session.run(inputs.iter().cloned()).map(drop))?
    };
    if let Some(archive) = archive {
        archive.write(&super::run::named_tensors(&session.run(inputs.clone())?))?;
    }
    times.sort_unstable();
    let percentile = |share: f64| milliseconds(times[((times.len() as f64 * share).ceil() as usize).max(1) - 1]);
    let runs_per_s = times.len() as f64 / times.iter().sum::<Duration>().as_secs_f64();
    let steps = if timing.profile || job.timing.profile { session.profile(inputs)? } else { Vec::new() };

    if console.json {
        let mut document = json!({
            "median_ms": percentile(0.5),
            "p99_ms": percentile(0.99),
            "min_ms": percentile(0.0),
            "runs_per_s": runs_per_s,
            "load_ms": milliseconds(load),
            "first_run_ms": milliseconds(first_run),
            "runs": times.len(),
            "resident": resident,
            "devices": plan.nodes_by_device().iter().map(|(device, _)| device).collect::<Vec<_>>(),
            "fallback_nodes": plan.fallback_nodes,
        });
        if !steps.is_empty() {
            document["profile"] = steps.iter().map(describe).collect();
        }
        console.document(&document);
        return Ok(());
    }
    if !steps.is_empty() {
        print_profile(&steps, console);
    }
    let copies = if resident { "resident" } else { "host to host" };
    console.line(format!(
        "Median {:.4} ms, p99 {:.4} ms, {runs_per_s:.1} runs a second.",
        percentile(0.5),
        percentile(0.99)
    ));
    console.line(format!("Timed {}, {copies}.", super::count(times.len(), "run")));
    console.line(format!(
        "Loading took {:.1} ms, and the first run {:.1} ms.",
        milliseconds(load),
        milliseconds(first_run)
    ));
    super::plan::summarize("Ran", &plan, session, console);
    Ok(())
}

fn milliseconds(duration: Duration) -> f64 {
    duration.as_nanos() as f64 / 1e6
}

fn timed(run: impl FnOnce() -> abreast::Result<()>) -> Result<Duration> {
    let started = Instant::now();
    run()?;
    Ok(started.elapsed())
}

/// Warms up, then times each run.
fn measure(runs: Option<NonZeroUsize>, mut run: impl FnMut() -> abreast::Result<()>) -> Result<Vec<Duration>> {
    let (started, mut done, mut slow_streak) = (Instant::now(), 0, 0);
    while (done < WARM_UP_RUNS || started.elapsed() < WARM_UP_TIME) && slow_streak < 2 {
        slow_streak = if timed(&mut run)? > SLOW_RUN { slow_streak + 1 } else { 0 };
        done += 1;
    }
    let (started, mut times) = (Instant::now(), Vec::new());
    let wants_more = |done: usize| match runs {
        Some(runs) => done < runs.get(),
        None => done < DEFAULT_RUNS.start || (done < DEFAULT_RUNS.end && started.elapsed() < DEFAULT_TIME),
    };
    while wants_more(times.len()) {
        times.push(timed(&mut run)?);
    }
    Ok(times)
}

fn describe((device, step): &(DeviceId, StepTime)) -> serde_json::Value {
    let sources: Vec<&str> = step.sources.iter().map(|source| source.name.as_str()).collect();
    json!({"label": step.label, "device": device, "ms": milliseconds(step.duration), "sources": sources})
}

fn print_profile(steps: &[(DeviceId, StepTime)], console: &mut Console) {
    let total: Duration = steps.iter().map(|(_, step)| step.duration).sum();
    let rows = steps.iter().map(|(device, step)| {
        let share = 100.0 * step.duration.div_duration_f64(total);
        let node = step.sources.first().map_or(String::new(), |source| source.name.clone());
        [
            format!("{:9.4}", milliseconds(step.duration)),
            format!("{share:5.1}"),
            device.to_string(),
            step.label.clone(),
            node,
        ]
    });
    console.table([["       MS", "    %", "DEVICE", "KERNEL", "NODE"].map(String::from)].into_iter().chain(rows));
    console.line("");
}

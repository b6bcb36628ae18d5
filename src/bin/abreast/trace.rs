//! A profile in the Trace Event format, which Perfetto and Chromium open.

use std::time::Duration;

use abreast::Profile;
use serde_json::{Value, json};

/// Each device is a process with these two threads.
const PARTITIONS: u32 = 1;
const KERNELS: u32 = 2;

pub fn of(profile: &Profile) -> Value {
    let (mut events, mut devices) = (Vec::new(), Vec::new());
    for time in &profile.partitions {
        let known = devices.iter().position(|(device, _)| *device == &time.device);
        let position = known.unwrap_or(devices.len());
        let process = position + 1;
        if known.is_none() {
            devices.push((&time.device, Duration::ZERO));
            events.push(json!({"ph": "M", "name": "process_name", "pid": process, "args": {"name": time.device}}));
            for (thread, name) in
                [(PARTITIONS, "partitions, by the host's clock"), (KERNELS, "kernels, by the device's clock")]
            {
                events.push(
                    json!({"ph": "M", "name": "thread_name", "pid": process, "tid": thread, "args": {"name": name}}),
                );
            }
        }
        let mut span = |thread: u32, name: &str, start: Duration, length: Duration, args: Value| {
            let [ts, dur] = [start, length].map(|time| time.as_nanos() as f64 / 1e3);
            events.push(
                json!({"ph": "X", "pid": process, "tid": thread, "name": name, "ts": ts, "dur": dur, "args": args}),
            );
            start + length
        };
        let nodes = profile.report.partitions[time.partition].nodes.len();
        let launched = span(PARTITIONS, "copy in", time.start, time.copy_in, json!({}));
        let ended =
            span(PARTITIONS, &format!("partition {}", time.partition + 1), launched, time.run, json!({"nodes": nodes}));
        span(PARTITIONS, "copy out", ended, time.copy_out, json!({}));
        // Devices give each kernel's length, not its start, so they are laid end to end.
        let free_at = &mut devices[position].1;
        for kernel in &time.kernels {
            let nodes: Vec<&str> = kernel.sources.iter().map(|source| source.name.as_str()).collect();
            let name = nodes.first().copied().unwrap_or(&kernel.label);
            *free_at = span(
                KERNELS,
                name,
                launched.max(*free_at),
                kernel.duration,
                json!({"kernel": kernel.label, "nodes": nodes}),
            );
        }
    }
    json!({"displayTimeUnit": "ms", "traceEvents": events})
}

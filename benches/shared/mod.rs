//! What the benchmarks that keep their own clocks share.
#![allow(dead_code, reason = "each benchmark uses a part")]

pub fn median(mut values: Vec<f64>) -> f64 {
    values.sort_by(f64::total_cmp);
    values[values.len() / 2]
}

/// One of Linux's figures for this process's memory, such as `VmRSS`.
pub fn memory_mib(field: &str) -> Option<f64> {
    let status = std::fs::read_to_string("/proc/self/status").ok()?;
    let kib: f64 = status.split_once(field)?.1.split_whitespace().nth(1)?.parse().ok()?;
    Some(kib / 1024.0)
}

//! `abreast plan`.

use abreast::{Report, Session};
use serde_json::json;

use super::{count, size};
use crate::console::Console;
use crate::failure::Result;
use crate::job::Job;

pub fn show(job: &Job, console: &mut Console) -> Result<()> {
    let report = job.session.plan(job.inputs.completed()?)?;
    if console.json {
        console.document(&json!(report));
        return Ok(());
    }
    let rows = report.nodes.iter().map(|node| {
        let declined: String = node.declined.iter().map(|(device, why)| format!(" ({device}: {why})")).collect();
        let fused = if node.sources.len() > 1 { format!(" +{}", node.sources.len() - 1) } else { String::new() };
        [
            format!("{}{fused}", node.name),
            node.op.clone(),
            node.device.to_string(),
            format!("{}{declined}", node.reason),
        ]
    });
    console.table([["NODE", "OPERATOR", "DEVICE", "WHY"].map(String::from)].into_iter().chain(rows));
    console.line("");
    summarize("Runs", &report, &job.session, console);
    Ok(())
}

/// Where the nodes are, what crosses between devices, and what fell back.
pub fn summarize(verb: &str, report: &Report, session: &Session, console: &mut Console) {
    for (id, nodes) in report.nodes_by_device() {
        let name = session.devices().iter().find(|device| device.id() == id).map_or("", |device| &device.info().name);
        console.line(format!("{verb} {} on {id} ({name}).", count(nodes, "node")));
    }
    if report.nodes.is_empty() {
        console.line("No device has anything to compute: the outputs are inputs or constants.");
    }
    if report.transfer_bytes > 0 {
        let partitions = count(report.partitions.len(), "partition");
        console.line(format!("{partitions}; {} copied to and from devices.", size(report.transfer_bytes as u64)));
    }
    if report.fallback_nodes > 0 {
        console
            .line(format!("{} fell back to the CPU; `abreast plan` says why.", count(report.fallback_nodes, "node")));
    }
}

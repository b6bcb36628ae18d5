//! A plan as one page that needs nothing else.

use std::collections::HashMap;
use std::time::Duration;

use abreast::{Device, Profile};
use serde_json::{Value, json};

pub fn of(title: &str, profile: &Profile, devices: &[Device]) -> String {
    let ms = |time: Duration| time.as_secs_f64() * 1e3;
    let mut node_ms: HashMap<String, f64> = HashMap::new();
    for (node, duration) in profile.by_node().into_iter().filter_map(|time| Some((time.node?, time.duration))) {
        *node_ms.entry(node.name.clone()).or_default() += ms(duration);
    }
    let turn = |time: &abreast::PartitionTime| {
        let [start, copy_in, run, copy_out] = [time.start, time.copy_in, time.run, time.copy_out].map(ms);
        json!({"partition": time.partition, "start": start, "copyIn": copy_in, "run": run, "copyOut": copy_out})
    };
    let data = json!({
        "title": title,
        "plan": profile.report,
        "devices": Value::from_iter(devices.iter().map(|device| json!({"id": device.id(), "name": device.info().name}))),
        "turns": Value::from_iter(profile.partitions.iter().map(turn)),
        "nodeMs": Value::from_iter(profile.report.nodes.iter().map(|node| json!(node_ms.get(&node.name)))),
    });
    // With no `<` in it, a name from the model can't end the element. The script sets names only as text.
    let data = data.to_string().replace('<', "\\u003c");
    let page = include_str!("page.html").replace("/* style */", include_str!("page.css"));
    page.replace("/* script */", include_str!("page.js")).replace("/* data */", &data)
}

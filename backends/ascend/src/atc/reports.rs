//! The reports that `atc` leaves. Their form varies with its version, so they are read leniently.

use std::collections::BTreeMap;

use serde_json::{Deserializer, Value};

/// From `check_result.json`: for each node, by name, why the parser refuses it, if it does.
pub fn precheck(report: &[u8]) -> Option<BTreeMap<String, Option<String>>> {
    let report: Value = serde_json::from_slice(report).ok()?;
    let verdict = |node: &Value| {
        let causes = node["cause"].as_array().into_iter().flatten().filter_map(|cause| cause["message"].as_str());
        let refusal = (node["result"].as_str()? == "failed").then(|| causes.collect::<Vec<_>>().join("; "));
        Some((node["name"].as_str()?.to_owned(), refusal))
    };
    Some(report["op"].as_array()?.iter().filter_map(verdict).collect())
}

/// From `fusion_result.json`: how often each pass took effect.
pub fn fusions(report: &[u8]) -> BTreeMap<String, u64> {
    let mut counts = BTreeMap::new();
    // Older versions append one object for each graph, and newer ones nest the graphs in one.
    for document in Deserializer::from_slice(report).into_iter::<Value>().map_while(Result::ok) {
        let nested = document.as_object().into_iter().flat_map(|graphs| graphs.values());
        let kinds = nested.chain([&document]).flat_map(|graph| [&graph["graph_fusion"], &graph["ub_fusion"]]);
        for (pass, times) in kinds.filter_map(Value::as_object).flatten() {
            let times = &times["effect_times"];
            if let Some(count) = times.as_u64().or_else(|| times.as_str()?.parse().ok()).filter(|&count| count > 0) {
                let total: &mut u64 = counts.entry(pass.clone()).or_default();
                *total = total.saturating_add(count);
            }
        }
    }
    counts
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn reads_fusions_in_the_old_form_and_the_new() {
        let graph = r#""graph_fusion": {"A": {"effect_times": "2"}, "B": {"match_times": "1", "effect_times": "0"}}"#;
        let old = format!(r#"{{"session_and_graph_id": "0_0", {graph}}} {{{graph}, "ub_fusion": null}}"#);
        let new =
            format!(r#"{{"session_and_graph_id_0_0": {{{graph}, "ub_fusion": {{"A": {{"effect_times": 2}}}}}}}}"#);
        for report in [old, new] {
            assert_eq!(fusions(report.as_bytes()), BTreeMap::from([("A".into(), 4)]));
        }
        assert!(fusions(b"[1, {").is_empty());
    }
}

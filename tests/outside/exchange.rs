//! Graphs as they cross to a plugin.

use abreast::graph::onnx::{Incoming, Outgoing};
use abreast::graph::{Error, Graph, Op};
use abreast_conformance::GraphCase;

use crate::support::Folder;
use crate::{output_of, script};

/// Each of the suite's graphs that ONNX can say.
fn written() -> Vec<(String, Graph, Outgoing)> {
    let write = |case: GraphCase| {
        let graph = case.sample().unwrap().graph;
        match Outgoing::of(&graph) {
            Err(error) if matches!(error.cause(), Error::Unsupported(_)) => None,
            outgoing => Some((case.name, graph, outgoing.unwrap())),
        }
    };
    GraphCase::all().into_iter().filter_map(write).collect()
}

/// So a back end finds its fast paths as it would if it were built in.
#[test]
fn heavy_operators_arrive_as_they_left() {
    let heavy = |graph: &Graph| {
        let names = ["Attention", "Conv", "Gelu", "MatMul", "Normalization", "Resample", "Silu", "Softmax"];
        let is_heavy = |op: &Op| op.is_high_level() || names.iter().any(|name| op.name().contains(name));
        let nodes = graph.nodes().iter().filter(|node| is_heavy(&node.op));
        Vec::from_iter(nodes.map(|node| (node.op.clone(), graph.ty(node.output).clone())))
    };
    let mut compared = 0;
    for (name, graph, Outgoing { onnx, weights }) in written() {
        let incoming = Incoming::read(&onnx, weights.into_iter().map(|weight| |_| weight).collect(), true).unwrap();
        assert_eq!(heavy(&incoming.graph), heavy(&graph), "{name}");
        assert!(incoming.sources.len() == graph.nodes().len() && incoming.graph.allows_half(), "{name}");
        compared += heavy(&graph).len();
    }
    assert!(compared > 100, "{compared}");
}

#[test]
#[ignore = "needs Python's onnx"]
fn onnxs_own_checker_accepts_them() {
    let (folder, written) = (Folder::new(), written());
    for (name, _, outgoing) in &written {
        folder.write(&format!("written/{}.onnx", name.replace('/', "-")), &outgoing.onnx);
    }
    assert_eq!(output_of(script("check_onnx_files.py").arg(folder.path("written"))), format!("{}\n", written.len()));
}

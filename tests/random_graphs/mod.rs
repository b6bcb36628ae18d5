//! Seeded random graphs through a session, for the tests of each NPU back end.
//!
//! Vendors' compilers rewrite a graph, so nodes that are right alone may not be right together. A session also cuts
//! each graph where the NPU declines a node, as it does a real model, so the NPU gets partitions of every shape.

mod draft;
mod steps;

use abreast::graph::Value;
use abreast::{Config, Model, Precision, Report, Session};
use abreast_conformance::Tolerance;
use libtest_mimic::Failed;

use self::draft::{Draft, Sample};

/// Set it to a seed, to print that graph and run no other.
const ONLY_SEED: &str = "TEST_RANDOM_GRAPH";

/// VeriSilicon's driver crashes on the first four if it is allowed all its rewrites. OpenVINO, which the Level Zero
/// test driver computes with, gets the last wrong with its AVX2 kernels.
const HARD_SEEDS: [u64; 5] = [206, 425, 559, 894, 960];

/// Checks that no graph is wrong, and that the back end which `config` names ran at least this share of the nodes.
pub fn sweep(config: &Config, least_share: f64) -> Result<(), Failed> {
    if let Ok(seed) = std::env::var(ONLY_SEED) {
        let sample = Draft::sample(seed.parse()?)?;
        println!("{}", sample.graph);
        return check(&sample, config).map(drop);
    }
    let seeds: Vec<u64> = match std::env::var_os("ABREAST_TEST_FULL") {
        Some(_) => (0..1000).collect(),
        None => (0..40).chain(HARD_SEEDS).collect(),
    };
    let (mut on_device, mut nodes, mut failures) = (0, 0, String::new());
    for &seed in &seeds {
        // A driver's crash ends the process, and then the last number names the graph.
        eprint!("{seed} ");
        match check(&Draft::sample(seed)?, config) {
            Ok(plan) => {
                on_device += plan.nodes.iter().filter(|node| node.device.backend != "cpu").count();
                nodes += plan.nodes.len();
            }
            Err(failure) => failures += &format!("\n{ONLY_SEED}={seed}: {}", failure.message().unwrap_or_default()),
        }
    }
    println!("\nthe device ran {on_device} of the {nodes} nodes of {} graphs", seeds.len());
    if !failures.is_empty() {
        return Err(failures.into());
    }
    assert!(on_device as f64 >= least_share * nodes as f64, "the device declined too many nodes");
    Ok(())
}

fn check(sample: &Sample, config: &Config) -> Result<Report, Failed> {
    let names = |prefix: &str, count: usize| Vec::from_iter((0..count).map(|number| format!("{prefix}{number}")));
    let (inputs, outputs) = (names("x", sample.inputs.len()), names("y", sample.outputs.len()));
    let [inputs, outputs] = [&inputs, &outputs].map(|names| Vec::from_iter(names.iter().map(String::as_str)));
    let session = Session::with_config(&Model::from_graph(&sample.graph, &inputs, &outputs)?, config)?;
    let results = session.run(inputs.into_iter().zip(sample.inputs.clone()))?;

    // Values stay near 1, through some tens of roundings.
    let tolerance = match config.precision {
        Precision::F16 => Tolerance::each(1e-2, 1e-2),
        _ => Tolerance::each(1e-4, 1e-4),
    };
    tolerance.compare(results.values(), &Vec::from_iter(sample.outputs.iter().cloned().map(Value::from)))?;

    // A session hides a failure of the device by moving the nodes to the CPU.
    let plan = results.plan();
    if plan.events.is_empty() { Ok(plan) } else { Err(format!("{:?}", plan.events).into()) }
}

//! The search, on simulated devices of known costs.

use std::collections::HashSet;
use std::time::{Duration, Instant};

use abreast_graph::ops::Concat;
use abreast_graph::{Builder, DataType, Graph, TensorType};
use fastrand::Rng;

use super::*;
use crate::placement::Partition;

/// Node `i` joins the two listed values, where 0 is the input and `j + 1` is node `j`. What nothing reads is an output.
fn graph_of(operands: &[[usize; 2]], joins: bool) -> Graph {
    let mut builder = Builder::new();
    let mut values = vec![builder.input(TensorType::new(DataType::F32, [256])).unwrap()];
    for pair in operands {
        let op =
            if joins { Concat { axis: 0 }.into() } else { abreast_graph::Op::from(abreast_graph::ops::Binary::Add) };
        values.push(builder.add(op, &pair.map(|index| values[index])).unwrap());
    }
    let read: HashSet<_> = operands.iter().flatten().collect();
    let outputs: Vec<_> = (1..values.len()).filter(|index| !read.contains(index)).map(|index| values[index]).collect();
    builder.finish(&outputs).unwrap()
}

fn link(launch: f64, per_byte: f64) -> Link {
    let rate = Rate { latency: launch / 2.0, per_byte };
    Link { launch, write: rate, read: rate }
}

/// The first device takes every node, as the host does. The others are up to four times faster or
/// slower, differ from node to node, and decline a fifth of them.
fn random_costs(nodes: usize, devices: usize, random: &mut Rng) -> Costs {
    let mut between = |low: f64, high: f64| low * (high / low).powf(random.f64());
    let work: Vec<f64> = (0..nodes).map(|_| between(1e-5, 1e-2)).collect();
    let (mut links, mut seconds) = (vec![link(1e-6, 1e-10)], vec![work.clone()]);
    for _ in 1..devices {
        links.push(link(between(5e-6, 2e-4), between(1e-10, 3e-8)));
        let speed = between(0.25, 4.0);
        let time = |work: &f64| if between(1.0, 32.0) < 2.0 { f64::INFINITY } else { work / speed * between(0.5, 2.0) };
        seconds.push(work.iter().map(time).collect());
    }
    costs(links, seconds)
}

/// Separate devices, which copy through the host.
fn costs(links: Vec<Link>, seconds: Vec<Vec<f64>>) -> Costs {
    Costs { hand_overs: Costs::through_host(&links), hardware: (0..links.len()).collect(), links, seconds }
}

/// When the partitions end if run as the executor runs them, worked out apart from the search's own timeline.
fn finishing_time(graph: &Graph, costs: &Costs, timeline: &timeline::Timeline) -> f64 {
    let partitions = &timeline.partitions();
    let mut free_at = vec![0.0f64; costs.devices()];
    let mut ran = vec![None; graph.nodes().len()];
    let mut copied = HashSet::new();
    for Partition { device, nodes } in partitions {
        let (link, mut start, mut seconds) = (costs.links[*device], free_at[*device], costs.links[*device].launch);
        for &node in nodes {
            for &input in &graph[node].inputs {
                let producer = graph.producer(input).filter(|producer| !nodes.contains(producer));
                let (from, ended) =
                    producer.map_or((usize::MAX, 0.0), |producer| ran[producer].expect("it ran before"));
                let is_own = from == *device || producer.is_none() && graph.producer(input).is_some();
                if !is_own && copied.insert((input, *device)) {
                    start = start.max(ended);
                    let bytes = graph.ty(input).bytes();
                    seconds +=
                        if producer.is_some() { costs.crossing(from, *device, bytes) } else { link.write.of(bytes) };
                }
            }
            let result = graph[node].output;
            let leaves = graph.is_output(result);
            seconds += costs.seconds[*device][node] + if leaves { link.read.of(graph.ty(result).bytes()) } else { 0.0 };
        }
        if !timeline.overlaps() {
            start = free_at.iter().copied().fold(0.0, f64::max);
        }
        free_at[*device] = start + seconds;
        nodes.iter().for_each(|&node| ran[node] = Some((*device, start + seconds)));
    }
    assert!(!ran.contains(&None));
    free_at.into_iter().fold(0.0, f64::max)
}

/// For each device, all that it takes, with the rest on the first.
fn single_devices(costs: &Costs) -> Vec<Vec<DeviceIndex>> {
    let nodes = 0..costs.seconds[0].len();
    let on = |device| nodes.clone().map(|node| if costs.allows(device, node) { device } else { 0 }).collect();
    (0..costs.devices()).map(on).collect()
}

fn best(flow: &Flow, costs: &Costs, goal: Goal) -> Prediction {
    Search { flow, costs, goal, fits: &|_| true }.run(&single_devices(costs)).remove(0)
}

#[test]
fn comes_within_five_percent_of_brute_force_and_never_loses_to_one_device() {
    let mut close = 0;
    for seed in 0..500 {
        let mut random = Rng::with_seed(seed);
        let devices = 2 + seed as usize % 2;
        let nodes = if devices == 2 { random.usize(6..=12) } else { random.usize(5..=8) };
        let operands: Vec<_> =
            (0..nodes).map(|node| [0; 2].map(|_| random.usize(node.saturating_sub(3)..=node))).collect();
        let graph = graph_of(&operands, true);
        let (flow, costs) = (Flow::new(&graph), random_costs(nodes, devices, &mut random));
        let search = Search { flow: &flow, costs: &costs, goal: Goal::Finish, fits: &|_| true };
        let placement = |number: usize| (0..nodes as u32).map(|node| number / devices.pow(node) % devices).collect();
        let every = (0..devices.pow(nodes as u32)).map(|number| search.predict(placement(number)).seconds);
        let least = every.fold(f64::INFINITY, f64::min);

        let time = |device_of: &[_]| finishing_time(&graph, &costs, &timeline(&flow, &costs, device_of));
        let found = time(&best(&flow, &costs, Goal::Finish).device_of);
        assert!(single_devices(&costs).iter().all(|single| found <= time(single) * (1.0 + 1e-9)), "seed {seed}");
        close += usize::from(found <= 1.05 * least);
    }
    println!("{close} of 500 are within 5% of the best");
    assert!(close >= 475);
}

fn chain(nodes: usize) -> Flow {
    Flow::new(&graph_of(&(0..nodes).map(|node| [node; 2]).collect::<Vec<_>>(), false))
}

#[test]
fn cheap_nodes_that_alternate_stay_on_one_device() {
    let fast = (0..40).map(|node| if node % 2 == 0 { 1e-7 } else { f64::INFINITY }).collect();
    let costs = costs(vec![link(1e-6, 1e-10), link(1e-5, 1e-10)], vec![vec![2e-6; 40], fast]);
    assert_eq!(best(&chain(40), &costs, Goal::Finish).device_of, [0; 40]);
}

#[test]
fn a_split_that_pays_only_without_copies_follows_the_pairs_own_cost() {
    let good_at = |half: usize| (0..20).map(|node| if node / 10 == half { 1e-4 } else { 2e-4 }).collect();
    let mut costs = costs(vec![link(1e-6, 0.0); 2], vec![good_at(0), good_at(1)]);
    for (latency, devices) in [(1e-2, 1), (1e-6, 2)] {
        costs.hand_overs = vec![vec![Rate { latency, per_byte: 0.0 }; 2]; 2];
        assert_eq!(HashSet::<_>::from_iter(best(&chain(20), &costs, Goal::Finish).device_of).len(), devices);
    }
}

#[test]
fn a_pipeline_is_balanced_and_one_piece_of_hardware_is_not_split() {
    let mut costs = costs(vec![link(1e-5, 0.0); 2], vec![vec![1e-3; 20]; 2]);
    assert!(best(&chain(20), &costs, Goal::Period).seconds < 10.1e-3);
    costs.hardware = vec![0, 0];
    let branches = Flow::new(&graph_of(&[[0, 0]; 20], false));
    assert_eq!(HashSet::<_>::from_iter(best(&branches, &costs, Goal::Finish).device_of).len(), 1);
}

#[test]
fn ten_thousand_nodes_have_all_their_branches_spread_within_a_second() {
    // Blocks of two branches of 49 nodes, a node that joins them, and one more.
    let mut operands = Vec::new();
    for stem in (0..10_000).step_by(100) {
        let branch = |first: usize| [[stem; 2]].into_iter().chain((1..49).map(move |step| [first + step; 2]));
        operands.extend(branch(stem).chain(branch(stem + 49)).chain([[stem + 49, stem + 98], [stem + 99; 2]]));
    }
    let graph = graph_of(&operands, false);
    let costs = costs(vec![link(1e-5, 1e-10); 3], vec![vec![1e-4; 10_000]; 3]);
    // The best of three, since other tests share the cores.
    let timed = |_| {
        let started = Instant::now();
        assert!(best(&Flow::new(&graph), &costs, Goal::Finish).seconds < 0.55);
        started.elapsed()
    };
    let took = (0..3).map(timed).min().unwrap();
    println!("searching took {took:?}");
    assert!(took < Duration::from_secs(1));
}

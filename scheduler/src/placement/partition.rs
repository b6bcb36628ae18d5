//! Grouping placed nodes into the fewest partitions that can run one after another.
//!
//! It is not enough for each partition to be convex: two convex partitions can each wait on the
//! other. So partitions are formed in running order. One device at a time takes every node that it
//! can reach without waiting for another device, which leaves no cycle by construction.

use std::cmp::Reverse;
use std::collections::BinaryHeap;

use abreast_graph::{Graph, NodeId};
use serde::{Deserialize, Serialize};

use crate::devices::DeviceIndex;

/// Nodes that one device runs as one graph.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub(crate) struct Partition {
    pub(crate) device: DeviceIndex,
    /// In ascending order.
    pub(crate) nodes: Vec<NodeId>,
}

/// The partitions, in running order. For two devices, no order has fewer.
pub(crate) fn partition(graph: &Graph, device_of: &[DeviceIndex]) -> Vec<Partition> {
    let readers = |node: NodeId| graph.consumers(graph[node].output).iter().copied();
    // The most changes of device on any path from each node. Each costs a partition, so the
    // device whose ready node has the most ahead of it goes next.
    let mut changes = vec![0; device_of.len()];
    for node in (0..device_of.len()).rev() {
        let through = |reader: NodeId| changes[reader] + usize::from(device_of[reader] != device_of[node]);
        changes[node] = readers(node).map(through).max().unwrap_or(0);
    }
    let computed = |node: NodeId| graph[node].inputs.iter().filter(|&&input| graph.producer(input).is_some()).count();
    let mut awaited: Vec<usize> = (0..device_of.len()).map(computed).collect();
    let mut ready = vec![BinaryHeap::new(); device_of.iter().max().map_or(0, |last| last + 1)];
    for node in (0..device_of.len()).filter(|&node| awaited[node] == 0) {
        ready[device_of[node]].push((changes[node], Reverse(node)));
    }
    let mut partitions = Vec::new();
    while let Some(&(_, Reverse(first))) = ready.iter().filter_map(BinaryHeap::peek).max() {
        let mut partition = Partition { device: device_of[first], nodes: Vec::new() };
        while let Some((_, Reverse(node))) = ready[partition.device].pop() {
            partition.nodes.push(node);
            for reader in readers(node) {
                awaited[reader] -= 1;
                if awaited[reader] == 0 {
                    ready[device_of[reader]].push((changes[reader], Reverse(reader)));
                }
            }
        }
        partition.nodes.sort_unstable();
        partitions.push(partition);
    }
    partitions
}

#[cfg(test)]
mod tests {
    use abreast_graph::ops::Binary;
    use abreast_graph::{Builder, DataType, TensorType};

    use super::*;

    /// Node `i` adds the two listed values, where 0 is the input and `j + 1` is node `j`.
    fn graph_of(operands: &[[usize; 2]]) -> Graph {
        let mut builder = Builder::new();
        let mut values = vec![builder.input(TensorType::new(DataType::F32, [1])).unwrap()];
        for pair in operands {
            values.push(builder.add(Binary::Add, &pair.map(|index| values[index])).unwrap());
        }
        builder.finish(&values[1..]).unwrap()
    }

    fn is_runnable(graph: &Graph, turn_of: &[usize]) -> bool {
        (0..turn_of.len())
            .all(|node| graph.consumers(graph[node].output).iter().all(|&reader| turn_of[node] <= turn_of[reader]))
    }

    #[test]
    fn a_crossed_ladder_takes_three_partitions() {
        let graph = graph_of(&[[0, 0], [0, 0], [1, 2], [1, 2]]);
        let nodes: Vec<_> = partition(&graph, &[0, 1, 0, 1]).into_iter().map(|partition| partition.nodes).collect();
        assert_eq!(nodes, [vec![0], vec![1, 3], vec![2]]);
    }

    #[test]
    fn partitions_can_run_in_order_and_two_devices_get_the_fewest() {
        let mut random = fastrand::Rng::with_seed(1);
        for round in 0..400 {
            let (count, devices) = (random.usize(1..30), 2 + round % 3);
            let operands: Vec<_> = (0..count).map(|node| [0; 2].map(|_| random.usize(..=node))).collect();
            let device_of: Vec<_> = (0..count).map(|_| random.usize(..devices)).collect();
            let graph = graph_of(&operands);
            let partitions = partition(&graph, &device_of);
            let mut turn_of = vec![usize::MAX; count];
            for (turn, partition) in partitions.iter().enumerate() {
                for &node in &partition.nodes {
                    assert!(device_of[node] == partition.device && turn_of[node] == usize::MAX);
                    turn_of[node] = turn;
                }
            }
            assert!(!turn_of.contains(&usize::MAX) && is_runnable(&graph, &turn_of));
            if devices == 2 {
                assert_eq!(
                    Some(partitions.len()),
                    (0..2).map(|first| turns_when_alternating(&operands, &device_of, first)).min()
                );
            }
        }
    }

    /// Two devices can only alternate, and each node is best taken at its device's first chance.
    fn turns_when_alternating(operands: &[[usize; 2]], device_of: &[usize], first: usize) -> usize {
        let mut turns = vec![0];
        for (pair, device) in operands.iter().zip(device_of) {
            let earliest = turns[pair[0]].max(turns[pair[1]]);
            turns.push(earliest + (earliest + first + device) % 2);
        }
        turns.into_iter().max().unwrap() + 1
    }
}

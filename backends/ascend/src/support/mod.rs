//! Which nodes the NPU takes: those that pass this crate's table, the installed kernels' types, and `atc`'s precheck.

mod kernels;
mod table;

use std::collections::{BTreeSet, HashMap};
use std::ops::Range;
use std::path::PathBuf;
use std::sync::{Arc, OnceLock};

use abreast_graph::{Builder, Graph, Node};
use abreast_hal::{ArtifactCache, Result, Support};
use parking_lot::Mutex;

use self::kernels::Kernels;
pub use self::table::caveats;
use crate::atc::Atc;
use crate::network::Network;

pub struct Surveyor {
    atc: Arc<Atc>,
    opp: Option<PathBuf>,
    kernels: OnceLock<Kernels>,
    cache: ArtifactCache,
    /// By ONNX operator, which is all that the precheck looks at: why it is refused, or nothing.
    refusals: Mutex<HashMap<String, String>>,
}

impl Surveyor {
    pub fn new(atc: Arc<Atc>, opp: Option<PathBuf>, cache: ArtifactCache) -> Self {
        Self { atc, opp, kernels: OnceLock::new(), cache, refusals: Mutex::default() }
    }

    /// It runs at most one precheck, which covers the parts that the caller is about to ask of too.
    pub fn survey(&self, graph: &Graph) -> Vec<Support> {
        let is_composite = |node: &Node| table::is_composite(&node.op);
        if graph.nodes().iter().any(is_composite)
            && let Ok(parts) = graph.decompose(|node| is_composite(&graph[node]))
        {
            self.answers(&parts, 0..parts.nodes().len());
        }
        self.answers(graph, 0..graph.nodes().len())
    }

    pub fn answers(&self, graph: &Graph, nodes: Range<usize>) -> Vec<Support> {
        let nodes = &graph.nodes()[nodes];
        let spellings: Vec<_> = nodes.iter().map(|node| self.operators(graph, node)).collect();
        // Held throughout, so that threads don't ask the same at once.
        let mut refusals = self.refusals.lock();
        let mut samples = Vec::new();
        for (node, operators) in nodes.iter().zip(&spellings) {
            let mut is_new = false;
            for operator in operators.iter().flatten() {
                if !refusals.contains_key(operator) {
                    let cached = self.cache.get(&self.key(operator));
                    is_new |= cached.is_none();
                    refusals.insert(operator.clone(), String::from_utf8_lossy(&cached.unwrap_or_default()).into());
                }
            }
            samples.extend((is_new && self.atc.is_installed()).then_some(node));
        }
        if let Err(problem) = self.precheck(graph, &samples, &mut refusals) {
            tracing::warn!("no precheck, so the build will tell: {problem}");
        }
        let answer = |spelling: Result<BTreeSet<String>, Support>| {
            let operators = spelling?;
            let refusal = operators.iter().map(|operator| &refusals[operator]).find(|refusal| !refusal.is_empty());
            refusal.map_or(Ok(()), |refusal| Err(Support::No(refusal.clone())))
        };
        spellings.into_iter().map(|spelling| answer(spelling).err().unwrap_or(Support::Yes)).collect()
    }

    /// The ONNX operators that a node is written as, or the answer if that needs no precheck.
    fn operators(&self, graph: &Graph, node: &Node) -> Result<BTreeSet<String>, Support> {
        if graph.ty(node.output).elements() == 0 {
            return Err(Support::Yes);
        }
        if table::is_composite(&node.op) {
            return Err(Support::AsParts);
        }
        table::check(graph, node).map_err(Support::No)?;
        let kernels = self.kernels.get_or_init(|| Kernels::read(self.opp.as_deref(), &self.atc.soc));
        kernels.check(graph, node).map_err(Support::No)?;
        let network = side_by_side(graph, &[node]).map_err(|error| Support::No(error.to_string()))?;
        Ok(network.into_iter().flat_map(|network| network.nodes).map(|(_, operator)| operator).collect())
    }

    fn key<'a>(&'a self, operator: &'a str) -> [&'a [u8]; 3] {
        [b"ascend precheck", self.atc.identity.as_bytes(), operator.as_bytes()]
    }

    fn precheck(&self, graph: &Graph, nodes: &[&Node], refusals: &mut HashMap<String, String>) -> Result<(), String> {
        let Some(network) = side_by_side(graph, nodes).map_err(|error| error.to_string())? else { return Ok(()) };
        let verdicts = self.atc.precheck(&network)?;
        for (name, operator) in network.nodes {
            // A report may list only the nodes that it refuses.
            let cause = verdicts.get(&name).and_then(Option::as_ref);
            let refusal = cause.map(|cause| format!("atc refuses {operator}: {cause}")).unwrap_or_default();
            self.cache.put(&self.key(&operator), refusal.as_bytes());
            refusals.insert(operator, refusal);
        }
        Ok(())
    }
}

/// Some nodes, each by itself, with inputs in place of their weights.
fn side_by_side(graph: &Graph, nodes: &[&Node]) -> Result<Option<Network>> {
    let (mut builder, mut results) = (Builder::like(graph), Vec::new());
    for node in nodes {
        let operands = node.inputs.iter().map(|&value| builder.input(graph.ty(value).clone()));
        let operands = operands.collect::<Result<Vec<_>, _>>()?;
        results.push(builder.add(node.op.clone(), &operands)?);
    }
    Network::of(&builder.finish(&results)?, None)
}

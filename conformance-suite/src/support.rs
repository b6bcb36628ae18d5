//! Which ONNX operators each device takes, by what it answers for a folder of cases.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;
use std::sync::Arc;

use abreast_graph::{Engine, Error, Graph, Interpreter, Result, Source, Tensor};
use abreast_hal::{Device, Support};

use crate::OnnxCase;
use crate::runner::is_host;

/// One device's answers about one operator.
#[derive(Clone, Default)]
struct Answers {
    took_some: bool,
    refusals: BTreeSet<String>,
}

/// Asks every device about every node, and runs the reference so that later stages can be bound.
struct Survey<'a> {
    devices: &'a [Device],
    /// No answers for an operator that has never reached a device.
    by_operator: BTreeMap<String, Vec<Answers>>,
}

impl Survey<'_> {
    fn note(&mut self, source: &Source, answer: impl Fn(&Device) -> Support) {
        let row = self.by_operator.entry(source.op_type.clone()).or_default();
        row.resize(self.devices.len(), Answers::default());
        for (answers, device) in row.iter_mut().zip(self.devices) {
            match answer(device) {
                Support::No(reason) => answers.refusals.extend([reason]),
                Support::Yes | Support::AsParts => answers.took_some = true,
            }
        }
    }
}

impl Engine for Survey<'_> {
    type Plan = Graph;
    type Error = Error;

    fn prepare(&mut self, graph: Graph, on_host: &[Arc<Source>]) -> Result<Graph> {
        for (id, node) in graph.nodes().iter().enumerate() {
            node.origin.sources.iter().for_each(|source| self.note(source, |device| device.supports(&graph, id)));
        }
        for source in on_host {
            self.note(source, |device| if is_host(device) { Support::Yes } else { Support::No("on the host".into()) });
        }
        Ok(graph)
    }

    fn execute(&mut self, graph: &Arc<Graph>, inputs: &[Tensor]) -> Result<Vec<Tensor>> {
        graph.evaluate(inputs)
    }
}

/// Markdown: a table of the operators in the cases below `roots`, by device, and a list of those that Abreast lacks.
pub fn support_table(devices: &[Device], roots: &[&Path]) -> Result<String> {
    let (mut survey, mut missing) = (Survey { devices, by_operator: BTreeMap::new() }, BTreeSet::new());
    for folder in roots.iter().map(|root| OnnxCase::find(root)).collect::<Result<Vec<_>>>()?.concat() {
        match OnnxCase::load(&folder) {
            Ok(OnnxCase { program, mut sets, .. }) => {
                if Interpreter::new(program.clone()).run(&mut survey, sets.swap_remove(0).inputs).is_ok() {
                    program
                        .nodes()
                        .iter()
                        .for_each(|node| _ = survey.by_operator.entry(node.op_type.clone()).or_default());
                }
            }
            Err(Error::UnknownOperators(operators)) => missing.extend(operators.into_iter().map(|(name, _)| name)),
            Err(error) if matches!(error.cause(), Error::Unsupported(_)) => {}
            Err(error) => return Err(error),
        }
    }
    let row = |first: &str, cells: Vec<String>| format!("| {first} | {} |\n", cells.join(" | "));
    let mut page = row("Operator", devices.iter().map(|device| format!("`{}`", device.id().backend)).collect());
    page += &row("---", vec!["---".into(); devices.len()]);
    for (operator, answers) in &survey.by_operator {
        page +=
            &row(operator, (0..devices.len()).map(|device| answers.get(device).map_or("bound".into(), cell)).collect());
    }
    Ok(format!("{page}\nNot implemented: {}.\n", missing.into_iter().collect::<Vec<_>>().join(", ")))
}

fn cell(answers: &Answers) -> String {
    let reasons = answers.refusals.iter().cloned().collect::<Vec<_>>().join("; ");
    match (answers.took_some, reasons.is_empty()) {
        (_, true) => "yes".into(),
        (true, false) => format!("partly: {reasons}"),
        (false, false) => format!("no: {reasons}"),
    }
}

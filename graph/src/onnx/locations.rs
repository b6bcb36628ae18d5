//! Which data files a model names.

use std::collections::BTreeSet;
use std::path::Path;

use prost::Message;

use super::census;
use super::proto::{AttributeProto, GraphProto, ModelProto, NodeProto, TensorProto};
use crate::error::Result;
use crate::weight_file::WeightFile;

/// The names of the data files that the model in a file needs beside it, as the model spells them: unchecked.
///
/// What is not a model names none.
pub fn data_file_names(model: &Path) -> Result<BTreeSet<String>> {
    let bytes = WeightFile::open(model)?.map()?;
    census::check(&bytes)?;
    let (model, mut names) = (ModelProto::decode(bytes).unwrap_or_default(), Names::default());
    model.graph.iter().for_each(|graph| names.graph(graph));
    for function in &model.functions {
        names.nodes(&function.node);
        names.attributes(&function.attribute_proto);
    }
    Ok(names.0)
}

#[derive(Default)]
struct Names(BTreeSet<String>);

impl Names {
    fn graph(&mut self, graph: &GraphProto) {
        graph.initializer.iter().for_each(|tensor| self.tensor(tensor));
        self.nodes(&graph.node);
    }

    fn nodes(&mut self, nodes: &[NodeProto]) {
        nodes.iter().for_each(|node| self.attributes(&node.attribute));
    }

    fn attributes(&mut self, attributes: &[AttributeProto]) {
        for attribute in attributes {
            attribute.t.iter().for_each(|tensor| self.tensor(tensor));
            attribute.g.iter().for_each(|graph| self.graph(graph));
        }
    }

    fn tensor(&mut self, tensor: &TensorProto) {
        let location = tensor.external_data.iter().find(|entry| entry.key == "location");
        self.0.extend(location.filter(|_| tensor.data_location == 1).map(|entry| entry.value.clone()));
    }
}

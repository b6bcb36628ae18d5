//! From the opset at which graphs are exported to the one that `atc` reads.
//!
//! Its parser knows opsets up to 18, and reads some of that last as if it were 17: a `ReduceMean` would
//! lose its axes. So this is 17. The support table declines what can't be said in it.

use super::proto::{Attribute, Model};

const OPSET: i64 = 17;
const IR_VERSION: i64 = 8;

pub fn convert(model: &mut Model) {
    (model.ir_version, model.opset.version) = (IR_VERSION, OPSET);
    let graph = &mut model.graph;
    for (position, node) in graph.nodes.iter_mut().enumerate() {
        node.name = format!("node_{position}");
        // Each of these has its default, or makes no difference with no empty tensor.
        let needless = match &node.op_type[..] {
            "AveragePool" => "dilations",
            "Reshape" => "allowzero",
            _ => "",
        };
        node.attributes.retain(|attribute| attribute.name != needless);
        if matches!(&node.op_type[..], "ReduceMean" | "ReduceMax" | "ReduceMin" | "ReduceProd")
            && let Some(name) = node.inputs.pop()
            && let Some(axes) = graph.initializers.iter().position(|initializer| initializer.name == name)
        {
            node.attributes.push(Attribute::of_integers("axes", graph.initializers.remove(axes).integers()));
        }
    }
    // An end before the first element stays there even if a kernel reads it in 32 bits.
    graph.change_operands("Slice", 2, |ends| ends.iter_mut().for_each(|end| *end = (*end).max(-i64::from(i32::MAX))));
}

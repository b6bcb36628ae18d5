//! From the opset at which graphs are exported to the one that `atc` reads.
//!
//! Its parser knows opsets up to 18, and reads some of that last as if it were 17: a `ReduceMean` would
//! lose its axes. So this is 17. The support table declines what can't be said in it.

use abreast_graph::onnx::ExportedModel;

const OPSET: i64 = 17;
const IR_VERSION: i64 = 8;

pub fn convert(model: &mut ExportedModel) {
    model.set_versions(OPSET, IR_VERSION);
    // Each of these has its default, or makes no difference with no empty tensor.
    model.remove_attribute("AveragePool", "dilations");
    model.remove_attribute("Reshape", "allowzero");
    for reduction in ["ReduceMean", "ReduceMax", "ReduceMin", "ReduceProd"] {
        model.move_last_operand_to_attribute(reduction, "axes");
    }
    // An end before the first element stays there even if a kernel reads it in 32 bits.
    model.change_operands("Slice", 2, |ends| ends.iter_mut().for_each(|end| *end = (*end).max(-i64::from(i32::MAX))));
}

//! Builds an edge detector as a graph, with no ONNX file, and runs it like any model.
//!
//! `cargo run --example graph_in_rust [DEVICE]`

mod shared;

use abreast::graph::ops::{Binary, Conv, Reduction, Unary, Window};
use abreast::graph::{Builder, Graph};
use abreast::{Config, DataType, Model, Session, Tensor, TensorType};

use self::shared::{Result, SIDE, config_from_arguments, image};

#[rustfmt::skip]
const SOBEL: [f32; 18] = [
    -1.0, 0.0, 1.0,    -2.0, 0.0, 2.0,    -1.0, 0.0, 1.0,
    -1.0, -2.0, -1.0,    0.0, 0.0, 0.0,    1.0, 2.0, 1.0,
];

/// The length of the gradient. The builder checks each node's types and shapes as it is added.
fn edge_detector() -> Result<Graph> {
    let mut builder = Builder::new();
    let image = builder.input(TensorType::new(DataType::F32, [1, 1, SIDE, SIDE]))?;
    let filters = builder.constant(Tensor::new([2, 1, 3, 3], SOBEL.to_vec())?);
    let slopes = builder.add(Conv { window: Window::new(&[3, 3]), groups: 1 }, &[image, filters])?;
    let squares = builder.add(Binary::Mul, &[slopes, slopes])?;
    let sums = builder.reduce(Reduction::Sum, squares, &[1])?;
    let edges = builder.add(Unary::Sqrt, &[sums])?;
    Ok(builder.finish(&[edges])?)
}

/// The strength of the edges in an image of 1 × 1 × 8 × 8.
pub fn find_edges(config: &Config, image: Tensor) -> Result<Tensor> {
    let model = Model::from_graph(&edge_detector()?, &["image"], &["edges"])?;
    let outputs = Session::with_config(&model, config)?.run([("image", image)])?;
    Ok(outputs.tensor("edges")?.clone())
}

fn main() -> Result<()> {
    let edges = find_edges(&config_from_arguments()?, image(0)?)?;
    for row in edges.as_slice::<f32>()?.chunks(SIDE - 2) {
        println!("{row:.1?}");
    }
    Ok(())
}

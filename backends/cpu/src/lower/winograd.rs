//! Convolutions by Winograd's method.

use std::sync::{Arc, OnceLock};

use abreast_graph::{Constant, Extent, Instance};

use super::Lowering;
use crate::kernels::Place;
use crate::kernels::gemm::element::Element;
use crate::kernels::gemm::{Batch, Batches, Epilogue, Gemm, Product, Rows};
use crate::kernels::window::Window;
use crate::kernels::winograd::{
    Convolution, FEWEST_TILES, POINTS, SIDE, Shape, Stage, Winograd, fewest_tiles_to_fuse, pays_off, point_stride,
};
use crate::weights::Form;

/// With this many tiles, more of them hardly change whether the method pays off.
const PLENTY_OF_TILES: usize = 4 * FEWEST_TILES;

fn tiles(window: &Window<Extent>) -> Extent {
    let [_, height, width] = window.axes;
    window.batch * height.positions.div_ceil(SIDE) * width.positions.div_ceil(SIDE)
}

/// Whether a plain 3x3 convolution is faster so. It needs other weights, so one choice serves all the sizes that are near.
pub fn suits_winograd(window: &Window<Extent>, channels: usize, filters: usize) -> bool {
    if !pays_off(PLENTY_OF_TILES * SIDE * SIDE, PLENTY_OF_TILES, channels, filters) {
        return false;
    }
    let (tiles, example) = (tiles(window), Instance::example());
    tiles.min(PLENTY_OF_TILES).estimate() >= FEWEST_TILES
        && pays_off(window.at(&example).positions(), example.size(tiles), channels, filters)
}

impl Lowering<'_> {
    /// One step in the instances that have many tiles, and three in the rest.
    pub fn winograd(
        &mut self,
        window: Window<Extent>,
        [channels, filters]: [usize; 2],
        weights: &Constant,
        [input, output]: [Place; 2],
        epilogue: Epilogue,
    ) {
        let (machine, right) = (self.machine, self.weight(weights, Form::Winograd { channels, filters }));
        let (zeros, weights, loaded_weights) = (vec![0.0; channels], weights.clone(), OnceLock::new());
        let convolution = Arc::new(Convolution { machine, input, output, epilogue, zeros, weights, loaded_weights });
        // The tiles that go through the arena, which is none where the stages are fused.
        let staged =
            tiles(&window).with(fewest_tiles_to_fuse(machine), |all, limit| Some(if all < limit { all } else { 0 }));
        let recipe = |stage: Stage| {
            let convolution = convolution.clone();
            move |instance: &Instance| {
                let shape = Shape { window: window.at(instance), channels, filters };
                let is_used = matches!(stage, Stage::Fused(_)) == (instance.size(staged) == 0);
                is_used.then(|| Winograd { convolution: convolution.clone(), shape, stage })
            }
        };
        self.emit_optional(recipe(Stage::Fused(right)));
        if staged.is_always(0) {
            return;
        }

        let (left_stride, output_stride) = (point_stride(staged, channels), point_stride(staged, filters));
        let (points, products) = (self.temporary(left_stride * POINTS), self.temporary(output_stride * POINTS));
        let packed_stride = channels * filters.next_multiple_of(machine.isa.lanes());
        self.emit_optional(recipe(Stage::Input(points)));
        self.emit_optional(move |instance| {
            let count = Some(instance.size(staged)).filter(|&count| count > 0)?;
            let (left, output) = (instance.size(left_stride), instance.size(output_stride));
            let product = Product {
                element: Element::Float,
                left: points,
                rows: Rows::Strided { count, left_stride: channels, output_stride: filters },
                depth: channels,
                right,
                columns: filters,
                batches: Batches::new([(POINTS, Batch { left, right: packed_stride, output, bias: 0 })]),
                output: products,
                epilogue: Epilogue::default(),
            };
            Some(Gemm::new(machine, product))
        });
        self.emit_optional(recipe(Stage::Output(products)));
    }
}

//! What the examples have in common: a small model that reads handwritten digits, and some digits for it.

#![allow(dead_code, reason = "no example needs it all")]

use abreast::{Config, Tensor};

pub type Result<T> = std::result::Result<T, Box<dyn std::error::Error + Send + Sync>>;

/// It takes an `image` of N × 1 × 8 × 8, from 0 for ink to 1 for paper, and gives N × 10 `probabilities`.
pub const MODEL: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/configs/digits.onnx");

pub const SIDE: usize = 8;

/// The digits in the drawing, from left to right.
pub const DIGITS: [usize; 4] = [0, 3, 6, 7];

const DRAWING: [&str; SIDE] = [
    "...##... ..####.. ...##... ..#####.",
    "..####.. .....#.. ..##.... .....##.",
    "..#..#.. ....##.. ..#..... .....#..",
    "..#..#.. ...##... ..#..... ..#####.",
    "..#..#.. .....#.. ..####.. ....#...",
    "..#..#.. .....##. ..#..##. ...##...",
    "..####.. ..#..##. ..##.##. ...#....",
    "...##... ..####.. ...###.. ...#....",
];

/// Whether a pixel of the drawing of `DIGITS[index]` is ink.
pub fn is_ink(index: usize, x: usize, y: usize) -> bool {
    DRAWING[y].as_bytes()[index * (SIDE + 1) + x] == b'#'
}

/// The model's input for `DIGITS[index]`.
pub fn image(index: usize) -> Result<Tensor> {
    let pixels = (0..SIDE * SIDE).map(|at| if is_ink(index, at % SIDE, at / SIDE) { 0f32 } else { 1.0 });
    Ok(Tensor::new([1, 1, SIDE, SIDE], pixels.collect())?)
}

pub fn likeliest(probabilities: &Tensor) -> Result<usize> {
    let ranked = probabilities.as_slice::<f32>()?.iter().enumerate();
    Ok(ranked.max_by(|left, right| left.1.total_cmp(right.1)).ok_or("there are no probabilities")?.0)
}

/// Uses the devices that the first argument names, as in `cuda:0`, if there is one.
pub fn config_from_arguments() -> Result<Config> {
    Ok(std::env::args().nth(1).map_or_else(|| Ok(Config::default()), |devices| Config::default().on(&devices))?)
}

//! Tensors from and to files, images as tensors, and models from the Hugging Face Hub. It needs the feature `io`.
//!
//! ```
//! use abreast::io::{ImageOptions, read_input};
//! use abreast::{Model, Session};
//!
//! // Or `Model::from_hub("hf://OWNER/REPO/model.onnx")`.
//! let model = Model::load("configs/digits.onnx")?;
//! let image = read_input("configs/seven.png", &model.inputs()[0], &ImageOptions::default())?;
//! let outputs = Session::new(&model)?.run([("image", image)])?;
//! assert!(outputs.tensor("probabilities")?.as_slice::<f32>()?[7] > 0.99);
//! # Ok::<(), abreast::Error>(())
//! ```

pub use abreast_io::*;

use crate::{Compiled, Model};

impl Model {
    /// Loads the `.onnx` file at `hf://OWNER/REPO[@REVISION]/PATH`, which [`hub::fetch`] downloads if it must.
    pub fn from_hub(address: &str) -> crate::Result<Self> {
        Self::load(hub::fetch(address)?)
    }
}

impl Compiled {
    /// Like [`Model::from_hub`], for a compiled file. It comes from a stranger, so its native code is left out.
    pub fn from_hub(address: &str) -> crate::Result<Self> {
        Ok(Self::load(hub::fetch(address)?)?.without_native_code())
    }
}

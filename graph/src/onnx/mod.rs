//! ONNX's file formats, in and out.

mod import;
mod proto;
mod tensor;
mod value;

pub(crate) use self::tensor::data_type;
pub use self::tensor::write_tensor;
pub use self::value::{read_tensor, read_value};

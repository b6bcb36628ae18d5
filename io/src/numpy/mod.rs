//! NumPy's `.npy` and `.npz` formats, on any reader or writer. For paths, see [`read_tensor`](crate::read_tensor) and
//! [`TensorFile`](crate::TensorFile).

mod read;
mod write;

pub use self::read::{read_archive, read_array};
pub use self::write::{write_archive, write_array};

/// The name that `numpy.savez(file, array)` gives its array.
pub const UNNAMED_ARRAY: &str = "arr_0";

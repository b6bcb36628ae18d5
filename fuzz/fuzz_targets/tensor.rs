//! Reads a tensor as `.pb`, `.npy` and `.npz`.
#![no_main]

use std::io::Cursor;

use abreast_graph::onnx;
use abreast_io::numpy;

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let size = bytes.len() as u64;
    let archived = numpy::read_archive(Cursor::new(bytes), size).into_iter().flatten().map(|(_, tensor)| tensor);
    for tensor in archived.chain(numpy::read_array(bytes, size)).chain(onnx::read_tensor(bytes)) {
        assert_eq!(onnx::read_tensor(&onnx::write_tensor("x", &tensor)).unwrap(), tensor);
    }
});

//! NumPy's `.npy` and `.npz`.

use std::fs::File;
use std::io::{self, BufWriter, Write};
use std::path::Path;

use abreast::graph::ops::Cast;
use abreast::graph::{Element, Op, f16};
use abreast::{DataType, Tensor};
use npyz::{AutoSerialize, WriteOptions, WriterBuilder};
use zip::write::SimpleFileOptions;
use zip::{CompressionMethod, ZipWriter};

use super::{PendingFile, numpy_reader};
use crate::failure::{Result, in_file};

pub fn read_array(path: &Path) -> Result<Tensor> {
    open(path).and_then(|(file, size)| numpy_reader::array(file, size)).map_err(in_file(path))
}

pub fn read_archive(path: &Path) -> Result<Vec<(String, Tensor)>> {
    open(path).and_then(|(file, size)| numpy_reader::archive(file, size)).map_err(in_file(path))
}

/// A pipe has no size to go by.
fn open(path: &Path) -> io::Result<(File, u64)> {
    let file = File::open(path)?;
    let metadata = file.metadata()?;
    Ok((file, if metadata.is_file() { metadata.len() } else { u64::MAX }))
}

pub fn write_archive(file: PendingFile, arrays: &[(String, &Tensor)]) -> Result<()> {
    let fill = |file: &File| {
        let mut archive = ZipWriter::new(BufWriter::new(file));
        for (name, tensor) in arrays {
            let stored = SimpleFileOptions::default().compression_method(CompressionMethod::Stored);
            // Widening a type may quadruple its size.
            archive.start_file(format!("{name}.npy"), stored.large_file(tensor.bytes().len() >= 1 << 29))?;
            encode(&mut BufWriter::new(&mut archive), tensor)?;
        }
        archive.finish()?.flush()
    };
    file.write_with(|draft| fill(draft).map_err(|cause| file.failure(cause)))
}

fn encode(file: &mut dyn Write, tensor: &Tensor) -> io::Result<()> {
    match tensor.dtype() {
        DataType::F16 => encode_as::<f16>(file, tensor),
        DataType::F32 => encode_as::<f32>(file, tensor),
        DataType::F64 => encode_as::<f64>(file, tensor),
        DataType::I8 => encode_as::<i8>(file, tensor),
        DataType::I16 => encode_as::<i16>(file, tensor),
        DataType::I32 => encode_as::<i32>(file, tensor),
        DataType::I64 => encode_as::<i64>(file, tensor),
        DataType::U8 => encode_as::<u8>(file, tensor),
        DataType::U16 => encode_as::<u16>(file, tensor),
        DataType::U32 => encode_as::<u32>(file, tensor),
        DataType::U64 => encode_as::<u64>(file, tensor),
        DataType::Bool => encode_as::<bool>(file, tensor),
        // NumPy lacks the rest; these hold each of their values exactly.
        other => {
            let cast = Cast { to: if other.is_float() { DataType::F32 } else { DataType::I8 }, saturate: false };
            encode(file, &Op::from(cast).evaluate(std::slice::from_ref(tensor)).map_err(io::Error::other)?)
        }
    }
}

fn encode_as<T: Element + AutoSerialize>(file: &mut dyn Write, tensor: &Tensor) -> io::Result<()> {
    let shape: Vec<u64> = tensor.shape().iter().map(|&extent| extent as u64).collect();
    let mut writer = WriteOptions::<T>::new().default_dtype().shape(&shape).writer(&mut *file).begin_nd()?;
    writer.extend(tensor.as_slice::<T>().map_err(io::Error::other)?.iter().copied())?;
    writer.finish()?;
    file.flush()
}

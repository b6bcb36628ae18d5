//! NumPy's `.npy` and `.npz`.

use std::fs::File;
use std::io::{self, BufReader, BufWriter, Read, Write};
use std::path::Path;

use abreast::graph::ops::{Cast, Transpose};
use abreast::graph::{Element, Op, f16};
use abreast::{DataType, Tensor};
use npyz::{AutoSerialize, DType, Deserialize, NpyFile, Order, TypeChar, WriteOptions, WriterBuilder};
use zip::write::SimpleFileOptions;
use zip::{CompressionMethod, ZipArchive, ZipWriter};

use super::PendingFile;
use crate::failure::{Result, in_file};

pub fn read_array(path: &Path) -> Result<Tensor> {
    File::open(path).and_then(|file| decode(NpyFile::new(BufReader::new(file))?)).map_err(in_file(path))
}

pub fn read_archive(path: &Path) -> Result<Vec<(String, Tensor)>> {
    let read = || {
        let mut archive = ZipArchive::new(BufReader::new(File::open(path)?))?;
        let count = archive.len();
        let array = |index: usize| {
            let entry = archive.by_index(index)?;
            let name = String::from_utf8_lossy(entry.name_raw()).into_owned();
            let tensor = NpyFile::new(BufReader::new(entry)).and_then(decode);
            let tensor = tensor.map_err(|cause| io::Error::other(format!("{name:?}: {cause}")))?;
            Ok((name.strip_suffix(".npy").unwrap_or(&name).into(), tensor))
        };
        (0..count).map(array).collect::<io::Result<_>>()
    };
    read().map_err(in_file(path))
}

fn decode<R: Read>(array: NpyFile<R>) -> io::Result<Tensor> {
    let kind = match array.dtype() {
        DType::Plain(plain) => Some((plain.type_char(), plain.size_field())),
        _ => None,
    };
    match kind {
        Some((TypeChar::Float, 2)) => decode_as::<f16, R>(array),
        Some((TypeChar::Float, 4)) => decode_as::<f32, R>(array),
        Some((TypeChar::Float, 8)) => decode_as::<f64, R>(array),
        Some((TypeChar::Int, 1)) => decode_as::<i8, R>(array),
        Some((TypeChar::Int, 2)) => decode_as::<i16, R>(array),
        Some((TypeChar::Int, 4)) => decode_as::<i32, R>(array),
        Some((TypeChar::Int, 8)) => decode_as::<i64, R>(array),
        Some((TypeChar::Uint, 1)) => decode_as::<u8, R>(array),
        Some((TypeChar::Uint, 2)) => decode_as::<u16, R>(array),
        Some((TypeChar::Uint, 4)) => decode_as::<u32, R>(array),
        Some((TypeChar::Uint, 8)) => decode_as::<u64, R>(array),
        Some((TypeChar::Bool, 1)) => decode_as::<bool, R>(array),
        _ => Err(io::Error::other(format!("it holds {}, which is not a real number type", array.dtype().descr()))),
    }
}

fn decode_as<T: Element + Deserialize, R: Read>(array: NpyFile<R>) -> io::Result<Tensor> {
    let mut shape: Vec<usize> = array.shape().iter().map(|&extent| extent as usize).collect();
    let column_major = array.order() == Order::Fortran;
    let mut perm: Vec<usize> = (0..shape.len()).collect();
    if column_major {
        shape.reverse();
        perm.reverse();
    }
    // One by one, so that the header's claim reserves nothing that the file doesn't hold.
    let mut elements = Vec::new();
    for element in array.data::<T>().map_err(io::Error::other)? {
        elements.push(element.map_err(|cause| io::Error::other(format!("it is truncated or damaged ({cause})")))?);
    }
    Tensor::new(shape, elements)
        .and_then(|stored| Op::from(Transpose { perm }).evaluate(&[stored]))
        .map_err(io::Error::other)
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

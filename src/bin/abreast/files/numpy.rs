//! NumPy's `.npy` and `.npz`.

use std::fs::File;
use std::io::{self, BufReader, BufWriter, Read, Seek, Write};
use std::path::{Path, PathBuf};

use abreast::graph::ops::{Cast, Transpose};
use abreast::graph::{Element, Op, f16};
use abreast::{DataType, Tensor};
use npyz::npz::{NpzArchive, NpzWriter};
use npyz::zip::CompressionMethod;
use npyz::zip::write::FileOptions;
use npyz::{AutoSerialize, DType, Deserialize, NpyFile, Order, TypeChar, WriterBuilder};

use crate::failure::{Failure, Result, in_file, refuse};

pub fn read_array(path: &Path) -> Result<Tensor> {
    File::open(path).and_then(|file| decode(NpyFile::new(BufReader::new(file))?)).map_err(in_file(path))
}

pub fn read_archive(path: &Path) -> Result<Vec<(String, Tensor)>> {
    let read = || {
        let mut archive = NpzArchive::open(path)?;
        let names: Vec<String> = archive.array_names().map(String::from).collect();
        let array = |name: String| {
            let tensor = archive.by_name(&name).and_then(|array| decode(array.ok_or(io::ErrorKind::NotFound)?));
            let tensor = tensor.map_err(|cause| io::Error::other(format!("array {name:?}: {cause}")))?;
            Ok((name, tensor))
        };
        names.into_iter().map(array).collect::<io::Result<_>>()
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

/// An archive on its way to a path. Nothing is there until it is whole.
pub struct PendingArchive(PathBuf);

impl PendingArchive {
    /// Fails at once if the archive could not be written later.
    pub fn create(path: &Path) -> Result<Self> {
        // Moving the archive into place would replace a link, or a device such as /dev/null.
        let archive = Self(path.canonicalize().unwrap_or_else(|_| path.into()));
        if archive.0.exists() && !archive.0.is_file() {
            refuse!("cannot write {}: it is not an ordinary file", path.display());
        }
        match archive.draft() {
            Ok(_) => Ok(archive),
            Err(cause) => refuse!("cannot write {}: {}", path.display(), cause.kind()),
        }
    }

    fn draft(&self) -> io::Result<tempfile::NamedTempFile> {
        let mut builder = tempfile::Builder::new();
        // An ordinary file's permissions, which the umask then narrows.
        #[cfg(unix)]
        builder.permissions(std::os::unix::fs::PermissionsExt::from_mode(0o666));
        let draft = builder.tempfile_in(self.0.parent().unwrap_or(Path::new("")))?;
        if let Ok(earlier) = self.0.metadata() {
            draft.as_file().set_permissions(earlier.permissions())?;
        }
        Ok(draft)
    }

    pub fn write(self, arrays: &[(String, &Tensor)]) -> Result<()> {
        let fill = |file: &File| {
            let mut archive = NpzWriter::new(BufWriter::new(file));
            for (name, tensor) in arrays {
                encode(&mut archive, name, tensor)?;
            }
            archive.zip_writer().finish()?.flush()
        };
        let written = self.draft().and_then(|draft| {
            fill(draft.as_file())?;
            draft.persist(&self.0).map(drop).map_err(|failure| failure.error)
        });
        written.map_err(|cause| Failure::Run(format!("cannot write {}: {cause}", self.0.display())))
    }
}

fn encode<W: Write + Seek>(archive: &mut NpzWriter<W>, name: &str, tensor: &Tensor) -> io::Result<()> {
    match tensor.dtype() {
        DataType::F16 => encode_as::<f16, W>(archive, name, tensor),
        DataType::F32 => encode_as::<f32, W>(archive, name, tensor),
        DataType::F64 => encode_as::<f64, W>(archive, name, tensor),
        DataType::I8 => encode_as::<i8, W>(archive, name, tensor),
        DataType::I16 => encode_as::<i16, W>(archive, name, tensor),
        DataType::I32 => encode_as::<i32, W>(archive, name, tensor),
        DataType::I64 => encode_as::<i64, W>(archive, name, tensor),
        DataType::U8 => encode_as::<u8, W>(archive, name, tensor),
        DataType::U16 => encode_as::<u16, W>(archive, name, tensor),
        DataType::U32 => encode_as::<u32, W>(archive, name, tensor),
        DataType::U64 => encode_as::<u64, W>(archive, name, tensor),
        DataType::Bool => encode_as::<bool, W>(archive, name, tensor),
        // NumPy lacks the rest; these hold each of their values exactly.
        other => {
            let cast = Cast { to: if other.is_float() { DataType::F32 } else { DataType::I8 }, saturate: false };
            encode(archive, name, &Op::from(cast).evaluate(std::slice::from_ref(tensor)).map_err(io::Error::other)?)
        }
    }
}

fn encode_as<T: Element + AutoSerialize, W: Write + Seek>(
    archive: &mut NpzWriter<W>,
    name: &str,
    tensor: &Tensor,
) -> io::Result<()> {
    let shape: Vec<u64> = tensor.shape().iter().map(|&extent| extent as u64).collect();
    let options = FileOptions::default()
        .compression_method(CompressionMethod::Stored)
        .large_file(tensor.bytes().len() >= 1 << 31);
    let mut writer = archive.array::<T>(name, options)?.default_dtype().shape(&shape).begin_nd()?;
    writer.extend(tensor.as_slice::<T>().map_err(io::Error::other)?.iter().copied())?;
    writer.finish()
}

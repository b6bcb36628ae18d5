//! The files that inputs come from and outputs go to.

pub mod html;
pub mod image;
pub mod numpy;
mod numpy_reader;
mod pending;
pub mod private_folder;
pub mod trace;

use std::fs::{self, File};
use std::io::{self, ErrorKind, Read};
use std::path::Path;

use abreast::{Port, Value};

pub use self::pending::PendingFile;
use crate::failure::{Result, in_file, refuse};
use crate::run_file::Input;

/// In lower case, or empty.
pub fn extension(path: &Path) -> String {
    path.extension().unwrap_or_default().to_string_lossy().to_lowercase()
}

/// A UTF-8 file of at most `limit` bytes, without the byte order mark that Windows editors add.
pub fn read_text(path: &Path, limit: u64) -> Result<String> {
    let read = |file: File| io::read_to_string(file.take(limit + 1));
    match File::open(path).and_then(read) {
        Ok(text) if text.len() as u64 > limit => refuse!("{} is over the limit of {} MiB", path.display(), limit >> 20),
        Err(cause) if cause.kind() == ErrorKind::InvalidData => {
            refuse!("{} is not UTF-8 text: save it as UTF-8", path.display())
        }
        text => Ok(text.map_err(in_file(path))?.trim_start_matches('\u{feff}').into()),
    }
}

/// The kinds of file that [`read_input`] reads.
pub const INPUT_EXTENSIONS: [&str; 6] = ["npy", "npz", "pb", "png", "jpg", "jpeg"];

/// One input, from whichever kind of file its name says.
pub fn read_input(path: &Path, input: &Input, port: &Port) -> Result<Value> {
    match extension(path).as_str() {
        "png" | "jpg" | "jpeg" => image::read(path, input, port).map(Value::Tensor),
        "npy" | "npz" | "pb" if input.has_image_settings() => {
            refuse!("{}: resize, color, layout, scale, mean and std apply to images only", path.display())
        }
        "npy" => numpy::read_array(path).map(Value::Tensor),
        "npz" => match numpy::read_archive(path)?.into_iter().find(|(name, _)| *name == port.name) {
            Some((_, tensor)) => Ok(tensor.into()),
            None => refuse!("{} has no array named {:?}", path.display(), port.name),
        },
        "pb" => abreast::graph::onnx::read_value(&fs::read(path).map_err(in_file(path))?, port).map_err(in_file(path)),
        _ => refuse!("{}: an input must be a .npy, .npz, .pb, .png or .jpg file", path.display()),
    }
}

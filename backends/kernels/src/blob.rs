//! The layout of a native blob: lists of byte strings, and a checksum that covers the target too.

use abreast_hal::{Error, Result};

use crate::Target;
use crate::tuning::Table;

/// All that an executable needs of a compiler and a tuner.
pub(crate) struct Blob<Part> {
    /// For each kernel, its key and then its binary.
    pub kernels: Vec<Part>,
    pub choices: Table,
}

impl Blob<Vec<u8>> {
    pub fn to_bytes(&self, target: &Target) -> Result<Vec<u8>> {
        let choices = self.choices.to_json().map_err(|error| Error::InvalidArgument(error.to_string()))?;
        let mut bytes = join(&[join(&self.kernels), choices]);
        bytes.extend(checksum(target, &bytes));
        Ok(bytes)
    }
}

impl<'a> Blob<&'a [u8]> {
    pub fn parse(target: &Target, bytes: &'a [u8]) -> Result<Self> {
        let parse = || {
            let (contents, _) =
                bytes.split_last_chunk().filter(|(contents, sum)| **sum == checksum(target, contents))?;
            let [kernels, choices] = split(contents)?.try_into().ok()?;
            Some(Self { kernels: split(kernels)?, choices: Table::from_json(choices).ok()? })
        };
        parse().ok_or_else(|| Error::InvalidArgument("the blob is damaged, or from another device or driver".into()))
    }
}

fn join(parts: &[Vec<u8>]) -> Vec<u8> {
    let mut bytes = Vec::new();
    for part in parts {
        bytes.extend((part.len() as u64).to_le_bytes());
        bytes.extend(part);
    }
    bytes
}

fn split(mut bytes: &[u8]) -> Option<Vec<&[u8]>> {
    let mut parts = Vec::new();
    while !bytes.is_empty() {
        let (&length, rest) = bytes.split_first_chunk()?;
        let (part, rest) = rest.split_at_checked(u64::from_le_bytes(length).try_into().ok()?)?;
        parts.push(part);
        bytes = rest;
    }
    Some(parts)
}

fn checksum(target: &Target, contents: &[u8]) -> [u8; blake3::OUT_LEN] {
    blake3::Hasher::new().update(target.fingerprint.as_bytes()).update(contents).finalize().into()
}

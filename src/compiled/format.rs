//! A compiled file's bytes, which docs/scheduler.md sets out.

use std::fs::File;
use std::io::{self, Read, Seek, SeekFrom, Write};
use std::ops::Range;
use std::path::Path;

use abreast_graph::ModelFile;
use serde::{Deserialize, Serialize};

use super::Settings;
use super::checksums::{self, BLOCK_BYTES, Section};
use crate::{Error, Result};

const MAGIC: &[u8; 8] = b"ABREAST\0";
const VERSION: u32 = 1;
const HEADER_BYTES: u64 = 12;
/// Where the index starts, and its checksum.
const TRAILER_BYTES: u64 = 8 + blake3::OUT_LEN as u64;

#[derive(Serialize, Deserialize)]
pub(super) struct Index {
    pub settings: Settings,
    pub shapes: Vec<(String, Vec<usize>)>,
    pub model: Range<u64>,
    pub data_files: Vec<(String, Range<u64>)>,
    /// They cover the model and its data files. Version 0.1.0 wrote none.
    #[serde(default)]
    pub blocks: Vec<Section>,
    pub plans: Section,
    pub blobs: Vec<Section>,
}

pub(super) struct Writer<W> {
    file: W,
    position: u64,
}

impl<W: Write> Writer<W> {
    pub fn new(file: W) -> Result<Self> {
        let mut writer = Self { file, position: 0 };
        writer.append(&[&MAGIC[..], &VERSION.to_le_bytes()].concat())?;
        Ok(writer)
    }

    fn append(&mut self, bytes: &[u8]) -> Result<Range<u64>> {
        self.file.write_all(bytes).map_err(cannot_write)?;
        self.position += bytes.len() as u64;
        Ok(self.position - bytes.len() as u64..self.position)
    }

    pub fn section(&mut self, bytes: &[u8]) -> Result<Section> {
        Ok(Section::new(self.append(bytes)?, blake3::hash(bytes)))
    }

    /// Appends one of the model's files, and adds its checksums to `blocks`.
    pub fn copy(&mut self, source: &ModelFile, blocks: &mut Vec<Section>) -> Result<Range<u64>> {
        let (start, mut buffer) = (self.position, vec![0; source.size().min(BLOCK_BYTES) as usize]);
        for offset in (0..source.size()).step_by(BLOCK_BYTES as usize) {
            let block = &mut buffer[..(source.size() - offset).min(BLOCK_BYTES) as usize];
            source.read(offset, block)?;
            blocks.push(self.section(block)?);
        }
        Ok(start..self.position)
    }

    pub fn finish(mut self, index: &Index) -> Result<()> {
        let index = serde_json::to_vec(index).map_err(|cause| cannot_write(cause.into()))?;
        let start = self.append(&index)?.start;
        self.append(&[&start.to_le_bytes()[..], blake3::hash(&index).as_bytes()].concat())?;
        self.file.flush().map_err(cannot_write)
    }
}

fn cannot_write(cause: io::Error) -> Error {
    Error::CompiledFile(format!("cannot write the compiled file: {cause}"))
}

pub(super) struct Reader<'a> {
    path: &'a Path,
    file: File,
    size: u64,
}

impl<'a> Reader<'a> {
    pub fn open(path: &'a Path) -> Result<Self> {
        let opened = File::open(path).and_then(|file| Ok(Self { path, size: file.metadata()?.len(), file }));
        Ok(opened.map_err(|cause| abreast_graph::Error::io(path, cause))?)
    }

    fn read(&mut self, range: Range<u64>) -> Option<Vec<u8>> {
        let len = range.end.checked_sub(range.start).filter(|_| range.end <= self.size)?;
        let mut bytes = Vec::new();
        self.file.seek(SeekFrom::Start(range.start)).ok()?;
        (&self.file).take(len).read_to_end(&mut bytes).ok().filter(|&read| read as u64 == len)?;
        Some(bytes)
    }

    /// A section, unless it is damaged.
    pub fn checked(&mut self, section: &Section) -> Option<Vec<u8>> {
        self.read(section.range.clone()).filter(|bytes| section.has_sum(blake3::hash(bytes)))
    }

    /// Fails if the model or its weights are damaged. Unlike plans and blobs, they can't be made again.
    pub fn check_model(&self, index: &Index) -> Result<()> {
        if checksums::all_match(self.path, &index.blocks).map_err(|cause| abreast_graph::Error::io(self.path, cause))? {
            return Ok(());
        }
        let path = self.path.display();
        Err(Error::CompiledFile(format!("the model or its weights in {path} are damaged: copy or compile it again")))
    }

    pub fn index(&mut self) -> Result<Index> {
        let path = self.path.display();
        let refusal = |cause: &str| Error::CompiledFile(format!("{path} {cause}"));
        let header = self.read(0..HEADER_BYTES).unwrap_or_default();
        let version = header.strip_prefix(MAGIC).and_then(|rest| rest.try_into().ok()).map(u32::from_le_bytes);
        match version.ok_or_else(|| refusal("is not a compiled file: make one with `abreast compile`"))? {
            VERSION => self.whole_index().ok_or_else(|| refusal("is truncated or damaged: compile it again")),
            other => {
                Err(refusal(&format!("has format version {other}, and this Abreast reads {VERSION}: upgrade Abreast")))
            }
        }
    }

    fn whole_index(&mut self) -> Option<Index> {
        let end = self.size.checked_sub(TRAILER_BYTES)?;
        let trailer = self.read(end..self.size)?;
        let (start, checksum) = trailer.split_first_chunk()?;
        let index = self.read(u64::from_le_bytes(*start)..end).filter(|index| blake3::hash(index) == *checksum)?;
        serde_json::from_slice(&index).ok()
    }
}

//! Sound from WAV files.

use std::fs::File;
use std::io::{BufReader, ErrorKind, Read};
use std::ops::RangeInclusive;
use std::path::Path;
use std::sync::Arc;

use hound::{SampleFormat, WavReader};
use rubato::audioadapter_buffers::direct::InterleavedSlice;
use rubato::{Async, FixedAsync, Resampler, SincInterpolationParameters};

use crate::{Error, Result};

/// Outside these, a rate is a damaged header, and resampling could take any amount of memory.
const SAMPLE_RATES: RangeInclusive<u32> = 1000..=768_000;

const RESAMPLED_AT_ONCE: usize = 1024;

/// One channel of sound, whose samples are at full scale at ±1. Clones share them.
#[derive(Clone, Debug, PartialEq)]
pub struct Audio {
    samples: Arc<[f32]>,
    rate: u32,
}

impl Audio {
    /// Sound of `rate` samples a second. It must have at least one, and all must be finite.
    pub fn new(samples: impl Into<Arc<[f32]>>, rate: u32) -> Result<Self> {
        let samples = samples.into();
        check_rate(rate)?;
        if samples.is_empty() {
            return Err(Error::Audio("the recording has no samples".into()));
        }
        if let Some(position) = samples.iter().position(|sample| !sample.is_finite()) {
            return Err(Error::Audio(format!("sample {position} of the recording is {}", samples[position])));
        }
        Ok(Self { samples, rate })
    }

    /// Its samples.
    pub fn samples(&self) -> &[f32] {
        &self.samples
    }

    /// How many of them make a second.
    pub fn rate(&self) -> u32 {
        self.rate
    }

    /// The same sound at another rate, without the frequencies that this can't hold.
    pub fn resampled(&self, rate: u32) -> Result<Self> {
        check_rate(rate)?;
        if rate == self.rate {
            return Ok(self.clone());
        }
        let resample = || {
            let (ratio, filter) = (f64::from(rate) / f64::from(self.rate), SincInterpolationParameters::default());
            let mut resampler = Async::<f32>::new_sinc(ratio, 1.0, &filter, RESAMPLED_AT_ONCE, 1, FixedAsync::Input)?;
            let input = InterleavedSlice::new(&self.samples, 1, self.samples.len())?;
            Ok::<_, Box<dyn std::error::Error>>(resampler.process_all(&input, self.samples.len(), None)?.take_data())
        };
        Self::new(resample().map_err(|cause| Error::Audio(format!("the recording can't be resampled: {cause}")))?, rate)
    }
}

fn check_rate(rate: u32) -> Result<()> {
    let (least, greatest) = (SAMPLE_RATES.start(), SAMPLE_RATES.end());
    let refusal = || Error::Audio(format!("the sample rate must be from {least} to {greatest} Hz, not {rate}"));
    SAMPLE_RATES.contains(&rate).then_some(()).ok_or_else(refusal)
}

/// Reads a WAV file of integers of up to 32 bits, or of 32-bit floats. Its channels are averaged.
pub fn read_audio(path: impl AsRef<Path>) -> Result<Audio> {
    let path = path.as_ref();
    let file = File::open(path).map_err(|cause| Error::read(path, cause))?;
    let explain = |error| match error {
        // The reader reports the end of the file as `Other`.
        hound::Error::IoError(cause) if matches!(cause.kind(), ErrorKind::UnexpectedEof | ErrorKind::Other) => {
            Error::invalid(path, "it is not a whole WAV file: it ends before its header says")
        }
        hound::Error::IoError(cause) => Error::read(path, cause),
        hound::Error::FormatError(cause) => {
            Error::invalid(path, format!("it is not a WAV file, or is damaged: {cause}"))
        }
        _ => Error::invalid(path, "its samples are not PCM integers or 32-bit floats: convert it to 16-bit PCM"),
    };
    let reader = WavReader::new(BufReader::new(file)).map_err(explain)?;
    let rate = reader.spec().sample_rate;
    Audio::new(mixed_down(reader).map_err(explain)?, rate).map_err(|cause| Error::invalid(path, cause))
}

fn mixed_down(mut reader: WavReader<impl Read>) -> hound::Result<Vec<f32>> {
    let spec = reader.spec();
    let full_scale = 2f32.powi(i32::from(spec.bits_per_sample) - 1);
    let samples: Box<dyn Iterator<Item = hound::Result<f32>>> = match spec.sample_format {
        SampleFormat::Float => Box::new(reader.samples()),
        SampleFormat::Int => Box::new(reader.samples::<i32>().map(|sample| Ok(sample? as f32 / full_scale))),
    };
    // The header's length is not trusted with an allocation.
    let (mut mixed, mut sum) = (Vec::new(), 0.0);
    for (channel, sample) in (1..=spec.channels).cycle().zip(samples) {
        sum += sample? / f32::from(spec.channels);
        if channel == spec.channels {
            mixed.push(std::mem::take(&mut sum));
        }
    }
    Ok(mixed)
}

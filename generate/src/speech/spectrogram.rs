//! Whisper's log-mel spectrogram.

use std::f64::consts::TAU;
use std::sync::Arc;

use realfft::{RealFftPlanner, RealToComplex};
use serde::Deserialize;

/// The mel bands cover the frequencies up to this one.
const TOP_HERTZ: f64 = 8000.0;

/// How many powers of ten below its loudest band a spectrogram goes.
const DYNAMIC_RANGE: f32 = 8.0;

/// The keys of `preprocessor_config.json`.
#[derive(Clone, Copy, Deserialize)]
#[serde(default, expecting = "a JSON object")]
pub(crate) struct FeatureConfig {
    /// The number of mel bands.
    pub feature_size: usize,
    pub sampling_rate: u32,
    hop_length: usize,
    n_fft: usize,
    /// The seconds of one window.
    chunk_length: usize,
}

impl Default for FeatureConfig {
    fn default() -> Self {
        Self { feature_size: 80, sampling_rate: 16_000, hop_length: 160, n_fft: 400, chunk_length: 30 }
    }
}

pub(crate) struct Spectrogram {
    pub config: FeatureConfig,
    transform: Arc<dyn RealToComplex<f32>>,
    hann: Vec<f32>,
    /// For each mel band, the first bin of the transform that it covers, and its weights from there on.
    bands: Vec<(usize, Vec<f32>)>,
}

impl Spectrogram {
    pub fn new(config: FeatureConfig) -> Result<Self, String> {
        let FeatureConfig { feature_size, sampling_rate, hop_length, n_fft, chunk_length } = config;
        let limits = [
            ("feature_size", feature_size, 1..=512),
            ("sampling_rate", sampling_rate as usize, 4000..=48_000),
            ("hop_length", hop_length, 16..=4000),
            ("n_fft", n_fft, 16..=4000),
            ("chunk_length", chunk_length, 1..=120),
        ];
        if let Some((key, value, range)) = limits.into_iter().find(|(_, value, range)| !range.contains(value)) {
            return Err(format!("{key} must be from {} to {}, not {value}", range.start(), range.end()));
        }
        let hann = (0..n_fft).map(|at| (0.5 - 0.5 * (TAU * at as f64 / n_fft as f64).cos()) as f32).collect();
        let bands = (0..feature_size).map(|band| mel_band(band, config)).collect();
        Ok(Self { config, transform: RealFftPlanner::new().plan_fft_forward(n_fft), hann, bands })
    }

    /// How many samples one window has.
    pub fn window_samples(&self) -> usize {
        self.config.chunk_length * self.config.sampling_rate as usize
    }

    /// `[bands, frames]`.
    pub fn shape(&self) -> [usize; 2] {
        [self.bands.len(), self.window_samples() / self.config.hop_length]
    }

    /// The spectrogram of a window that starts with these samples, and is silent after them.
    pub fn of(&self, samples: &[f32]) -> Vec<f32> {
        let ([bands, frames], FeatureConfig { hop_length, n_fft, .. }) = (self.shape(), self.config);
        let last = self.window_samples() - 1;
        let (mut frame, mut spectrum) = (self.transform.make_input_vec(), self.transform.make_output_vec());
        let mut scratch = self.transform.make_scratch_vec();
        let mut powers = vec![0.0; bands * frames];
        let frames_with_sound = (samples.len() + n_fft).div_ceil(hop_length).min(frames);
        for index in 0..frames_with_sound {
            for (offset, (value, weight)) in frame.iter_mut().zip(&self.hann).enumerate() {
                // Frames are centred, and the window is mirrored at both ends.
                let at = (index * hop_length + offset).abs_diff(n_fft / 2);
                *value = weight * samples.get(last - last.abs_diff(at)).unwrap_or(&0.0);
            }
            // It fails only for buffers of other sizes than the transform's own.
            let _ = self.transform.process_with_scratch(&mut frame, &mut spectrum, &mut scratch);
            for (band, (first, weights)) in self.bands.iter().enumerate() {
                let terms = weights.iter().zip(&spectrum[*first..]).map(|(weight, bin)| weight * bin.norm_sqr());
                powers[band * frames + index] = terms.sum::<f32>();
            }
        }
        let levels: Vec<_> = powers.into_iter().map(|power| power.max(1e-10).log10()).collect();
        let floor = levels.iter().copied().fold(f32::MIN, f32::max) - DYNAMIC_RANGE;
        levels.into_iter().map(|level| (level.max(floor) + 4.0) / 4.0).collect()
    }
}

/// Slaney's mel scale is linear up to this frequency, which is 15 mels, and logarithmic above it.
const KNEE_HERTZ: f64 = 1000.0;
const KNEE_MELS: f64 = 15.0;

/// Above the knee, the frequency grows 6.4 times in 27 mels.
fn log_hertz_per_mel() -> f64 {
    6.4f64.ln() / 27.0
}

fn hertz(mels: f64) -> f64 {
    match mels < KNEE_MELS {
        true => KNEE_HERTZ * mels / KNEE_MELS,
        false => KNEE_HERTZ * ((mels - KNEE_MELS) * log_hertz_per_mel()).exp(),
    }
}

/// A triangle of area 1 over the transform's bins, without the zeros around it.
fn mel_band(band: usize, config: FeatureConfig) -> (usize, Vec<f32>) {
    let top_mels = KNEE_MELS + (TOP_HERTZ / KNEE_HERTZ).ln() / log_hertz_per_mel();
    let [low, peak, high] =
        [0, 1, 2].map(|edge| hertz(top_mels * (band + edge) as f64 / (config.feature_size + 1) as f64));
    let weight = |bin: usize| {
        let frequency = (bin * config.sampling_rate as usize) as f64 / config.n_fft as f64;
        let height = ((frequency - low) / (peak - low)).min((high - frequency) / (high - peak));
        (height * 2.0 / (high - low)) as f32
    };
    let bins = 0..=config.n_fft / 2;
    let first = bins.clone().find(|&bin| weight(bin) > 0.0).unwrap_or(0);
    (first, bins.skip(first).map(weight).take_while(|&weight| weight > 0.0).collect())
}

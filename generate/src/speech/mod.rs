//! From a recording to Whisper's input.

mod spectrogram;
mod windows;

pub(crate) use self::spectrogram::{FeatureConfig, Spectrogram};
pub(crate) use self::windows::windows;

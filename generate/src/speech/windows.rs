//! Cutting a long recording into the windows that Whisper hears at once.

use std::ops::Range;

/// A cut falls in the last such part of a window: with Whisper's 30 seconds, the last 5.
const SEARCHED_PART: usize = 6;

/// Quiet is measured over this part of a window: 0.2 seconds, which is longer than the gaps inside a word.
const PAUSE_PART: usize = 150;

/// Consecutive ranges of at most `length` samples that cover the recording. Each ends in the quietest moment near its
/// limit, so that no word is cut in two.
pub(crate) fn windows(samples: &[f32], length: usize) -> Vec<Range<usize>> {
    let pause = (length / PAUSE_PART).max(1);
    let energy = |end: &usize| samples[end - pause..*end].iter().map(|sample| sample * sample).sum::<f32>();
    let (mut windows, mut start) = (Vec::new(), 0);
    while samples.len() - start > length {
        let limit = start + length;
        let ends = (limit - length / SEARCHED_PART..=limit).rev().step_by(pause.div_ceil(4));
        let quietest = ends.map(|end| (energy(&end), end)).min_by(|a, b| a.0.total_cmp(&b.0));
        let cut = quietest.map_or(limit, |(_, end)| end - pause / 2);
        windows.push(start..cut);
        start = cut;
    }
    windows.push(start..samples.len());
    windows
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_long_recording_is_cut_in_its_pauses() {
        let mut samples = vec![0.5; 7000];
        samples[2700..2720].fill(0.0);
        samples[5500..5520].fill(0.0);
        assert_eq!(windows(&samples, 3000), [0..2710, 2710..5510, 5510..7000]);
        assert_eq!(windows(&samples[..3000], 3000), vec![0..3000; 1]);
        assert_eq!(windows(&samples[..3], 1), [0..1, 1..2, 2..3]);
    }
}

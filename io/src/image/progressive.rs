//! Whether a progressive JPEG has all its scans.
//!
//! Each scan refines the whole picture, and the decoder stops at the end marker wherever that comes. So a file that
//! was cut, and then given an end marker, would pass as a blurred or partly grey picture.

use std::collections::HashMap;

const PROGRESSIVE_FRAMES: [u8; 2] = [0xc2, 0xca];
const START_OF_SCAN: u8 = 0xda;
const END_OF_IMAGE: u8 = 0xd9;

/// Whether the file is progressive, and leaves some coefficient short of its last bit (ITU-T T.81, G.1.1.1).
pub fn lacks_scans(mut jpeg: &[u8]) -> bool {
    // For each component's id, a bit for each of the 64 coefficients that is not complete yet.
    let mut incomplete = HashMap::new();
    while let Some((marker, segment)) = next_segment(&mut jpeg) {
        match segment {
            [_, _, _, _, _, _, components @ ..] if PROGRESSIVE_FRAMES.contains(&marker) => {
                incomplete.extend(components.chunks(3).map(|component| (component[0], u64::MAX)));
            }
            [_, components @ .., first, last, bit_positions] if marker == START_OF_SCAN && bit_positions & 0xf == 0 => {
                let completed: u64 = (*first..=(*last).min(63)).map(|coefficient| 1 << coefficient).sum();
                for component in components.chunks(2) {
                    incomplete.entry(component[0]).and_modify(|coefficients| *coefficients &= !completed);
                }
            }
            _ => {}
        }
    }
    incomplete.values().any(|&coefficients| coefficients != 0)
}

/// Takes the next marker and its contents from `rest`, skipping compressed data. There is none after the image ends.
fn next_segment<'a>(rest: &mut &'a [u8]) -> Option<(u8, &'a [u8])> {
    // What is left out is a stuffed zero, a fill byte, a restart, or the start of the image: none has contents.
    let is_marker = |pair: &[u8]| pair[0] == 0xff && !matches!(pair[1], 0 | 0xff | 0xd0..=0xd8);
    let start = rest.windows(2).position(is_marker)?;
    let marker = Some(rest[start + 1]).filter(|&marker| marker != END_OF_IMAGE)?;
    let (length, contents) = rest[start + 2..].split_first_chunk()?;
    // The length counts its own two bytes.
    let (segment, after) = contents.split_at_checked(usize::from(u16::from_be_bytes(*length)).checked_sub(2)?)?;
    *rest = after;
    Some((marker, segment))
}

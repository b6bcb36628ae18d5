//! Copying with stores that bypass the processor's caches.
//!
//! A GPU reads host memory about three times faster if it need not fetch the lines from the cores' caches.
#![allow(unsafe_code)]

/// Copies between slices of one length.
#[cfg(target_arch = "x86_64")]
pub(super) fn copy(from: &[u8], to: &mut [u8]) {
    use std::arch::x86_64::{__m128i, _mm_sfence, _mm_stream_si128};

    // SAFETY: any bytes are a valid vector.
    let (head, lines, tail) = unsafe { to.align_to_mut::<[__m128i; 4]>() };
    let (from_head, rest) = from.split_at(head.len());
    let (from_lines, from_tail) = rest.as_chunks::<64>();
    head.copy_from_slice(from_head);
    tail.copy_from_slice(from_tail);
    // SAFETY: any bytes are a valid vector, each store is to an aligned one of `to`, and the fence orders the stores
    // before anything else can use the memory.
    unsafe {
        for (from, [a, b, c, d]) in from_lines.iter().zip(lines) {
            let line = std::mem::transmute::<[u8; 64], [__m128i; 4]>(*from);
            _mm_stream_si128(a, line[0]);
            _mm_stream_si128(b, line[1]);
            _mm_stream_si128(c, line[2]);
            _mm_stream_si128(d, line[3]);
        }
        _mm_sfence();
    }
}

/// Other processors get ordinary stores.
#[cfg(not(target_arch = "x86_64"))]
pub(super) fn copy(from: &[u8], to: &mut [u8]) {
    to.copy_from_slice(from);
}

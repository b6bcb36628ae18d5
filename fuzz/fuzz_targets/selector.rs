//! Parses a selector and a split, each of which must read back as it is written.
#![no_main]

use std::fmt::Display;
use std::str::FromStr;

use abreast_hal::{Selector, Split};

fn check<T: FromStr + Display>(text: &str) {
    if let Ok(written) = text.parse::<T>().map(|parsed| parsed.to_string()) {
        assert_eq!(written.parse::<T>().ok().map(|parsed| parsed.to_string()), Some(written));
    }
}

libfuzzer_sys::fuzz_target!(|text: &str| {
    check::<Selector>(text);
    check::<Split>(text);
});

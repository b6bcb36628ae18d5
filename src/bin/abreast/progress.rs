//! A progress bar on standard error, if that is a terminal.

use std::sync::{Arc, Mutex, PoisonError};
use std::time::Duration;

use abreast::{Progress, ProgressListener};
use indicatif::{ProgressBar, ProgressStyle};

const STEPS: u64 = 1000;

pub fn listener() -> ProgressListener {
    let shown = Mutex::new(None::<ProgressBar>);
    Arc::new(move |progress| {
        let mut shown = shown.lock().unwrap_or_else(PoisonError::into_inner);
        match progress {
            Progress::Step { doing, done } => {
                let bar = shown.get_or_insert_with(new_bar);
                bar.set_message(doing.to_owned());
                bar.set_position((done * STEPS as f64) as u64);
            }
            Progress::Done => shown.take().iter().for_each(ProgressBar::finish_and_clear),
        }
    })
}

fn new_bar() -> ProgressBar {
    let style = ProgressStyle::with_template("{spinner} {elapsed:>3} {bar:30} {msg}");
    let bar = ProgressBar::new(STEPS).with_style(style.unwrap_or_else(|_| ProgressStyle::default_bar()));
    bar.enable_steady_tick(Duration::from_millis(200));
    bar
}

/// A bar for a file of which `start` bytes are already here.
pub fn download_bar(name: &str, start: u64, size: Option<u64>) -> ProgressBar {
    let template = match size {
        Some(_) => "{msg} {bar:30} {bytes}/{total_bytes}, {bytes_per_sec}, {eta} left",
        None => "{msg} {bytes}, {bytes_per_sec}",
    };
    let style = ProgressStyle::with_template(template).unwrap_or_else(|_| ProgressStyle::default_bar());
    let bar = ProgressBar::new(size.unwrap_or(0)).with_style(style).with_message(name.to_owned()).with_position(start);
    bar.reset_eta();
    bar
}

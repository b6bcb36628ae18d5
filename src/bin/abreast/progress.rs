//! Progress bars on standard error, if that is a terminal.

use std::ops::ControlFlow;
use std::sync::{Arc, Mutex, PoisonError};
use std::time::Duration;

use abreast::io::hub::Event;
use abreast::{Progress, ProgressListener};
use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};

use crate::console::note;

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

/// Shows a bar for each file that comes from the hub.
pub fn download_listener() -> impl FnMut(Event<'_>) -> ControlFlow<()> {
    let mut shown = None::<ProgressBar>;
    move |event| {
        match event {
            Event::Progress { file, received, total } => {
                shown.take_if(|bar| bar.message() != file);
                shown.get_or_insert_with(|| download_bar(file, received, total)).set_position(received);
            }
            Event::Note(text) => {
                shown = None;
                note(&format!("note: {text}"));
            }
            _ => {}
        }
        ControlFlow::Continue(())
    }
}

/// A bar for a file of which `start` bytes are already here. It is cleared when it is dropped.
fn download_bar(name: &str, start: u64, size: Option<u64>) -> ProgressBar {
    let template = match size {
        Some(_) => "{msg} {bar:30} {bytes}/{total_bytes}, {bytes_per_sec}, {eta} left",
        None => "{msg} {bytes}, {bytes_per_sec}",
    };
    let style = ProgressStyle::with_template(template).unwrap_or_else(|_| ProgressStyle::default_bar());
    let bar = ProgressBar::new(size.unwrap_or(0)).with_style(style).with_message(name.to_owned()).with_position(start);
    bar.reset_eta();
    bar.with_finish(ProgressFinish::AndClear)
}

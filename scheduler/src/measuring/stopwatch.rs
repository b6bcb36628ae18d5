//! Timing something that can be repeated.

use std::time::Instant;

/// The seconds that one call takes.
pub(super) fn once<E>(run: impl FnOnce() -> Result<(), E>) -> Result<f64, E> {
    let started = Instant::now();
    run()?;
    Ok(started.elapsed().as_secs_f64())
}

/// The median of at least one call and at most `most`, which stop once `seconds` have passed.
pub(super) fn median<E>(most: usize, seconds: f64, mut run: impl FnMut() -> Result<(), E>) -> Result<f64, E> {
    let (mut times, mut total) = (Vec::new(), 0.0);
    while times.is_empty() || times.len() < most && total < seconds {
        times.push(once(&mut run)?);
        total += times[times.len() - 1];
    }
    Ok(middle(&mut times))
}

/// The lower median of some times, since whatever disturbs one makes it longer.
pub(super) fn middle(times: &mut [f64]) -> f64 {
    times.sort_by(f64::total_cmp);
    times[(times.len() - 1) / 2]
}

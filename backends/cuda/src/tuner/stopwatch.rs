//! Times work as CUDA graphs, which is how it will run.

use std::time::Duration;

use abreast_hal::Result;

use crate::api::{Graph, Stream};
use crate::step::{self, Step};

/// The time of `steps` when they run back to back.
pub(super) fn alone(stream: &Stream, steps: &[Step]) -> Result<Duration> {
    const ENOUGH: Duration = Duration::from_micros(400);
    // Outside a capture first, where a library may load its kernels.
    step::enqueue(stream, steps)?;
    let once = time(stream, || step::enqueue(stream, steps))?;
    let repeats = (ENOUGH.div_duration_f32(once) as u32).clamp(1, 10);
    let graph = stream.capture(|| step::enqueue(stream, (0..repeats).flat_map(|_| steps)))?;
    stream.replay(&graph)?;
    Ok(time(stream, || stream.replay(&graph))? / repeats)
}

/// Each graph's median time. They take turns, so that a drifting clock rate favours none.
pub(super) fn interleaved(stream: &Stream, graphs: &[Graph]) -> Result<Vec<Duration>> {
    const ENOUGH: Duration = Duration::from_millis(15);
    let round = || graphs.iter().map(|graph| time(stream, || stream.replay(graph))).collect::<Result<Vec<_>>>();
    let slowest = round()?.into_iter().max().unwrap_or(ENOUGH);
    let count = (ENOUGH.div_duration_f32(slowest) as usize).clamp(3, 15);
    let rounds = (0..count).map(|_| round()).collect::<Result<Vec<_>>>()?;
    let median = |graph: usize| {
        let mut times: Vec<_> = rounds.iter().map(|round| round[graph]).collect();
        *times.select_nth_unstable(count / 2).1
    };
    Ok((0..graphs.len()).map(median).collect())
}

fn time(stream: &Stream, enqueue: impl FnOnce() -> Result<()>) -> Result<Duration> {
    let start = stream.timestamp()?;
    enqueue()?;
    stream.timestamp()?.since(&start)
}

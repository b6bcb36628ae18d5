//! Reading a stream's requests ahead of their results, within a bound on memory.

use std::collections::VecDeque;
use std::slice;

use abreast::io::Request;
use abreast::{Outputs, Pending, Value};

use crate::failure::Result;
use crate::job::Job;

/// No more is read while the requests under way, with the results expected of them, take this many bytes.
const MAX_BYTES: f64 = (256 << 20) as f64;

/// The result of each of a job's requests, in order.
pub struct ReadAhead<'a> {
    job: &'a Job,
    unread: slice::Iter<'a, Request>,
    /// Each request that is under way, with the size of its own inputs.
    under_way: VecDeque<Result<(Pending, usize)>>,
    input_bytes: usize,
    /// The size of the inputs that all requests share, which are in memory only once.
    shared_bytes: usize,
    /// The most bytes that a result has had for each byte of its inputs. Until one is known, requests run singly.
    growth: Option<f64>,
}

impl<'a> ReadAhead<'a> {
    pub fn new(job: &'a Job) -> Self {
        Self {
            job,
            unread: job.inputs.requests().iter(),
            under_way: VecDeque::new(),
            input_bytes: 0,
            shared_bytes: job.inputs.given().iter().map(|(_, value)| size(value)).sum(),
            growth: None,
        }
    }

    fn has_room(&self) -> bool {
        let fits = self.growth.is_some_and(|growth| self.input_bytes as f64 * (1.0 + growth) < MAX_BYTES);
        self.under_way.is_empty() || fits && self.under_way.len() < self.job.queue_depth.get()
    }

    fn submit(&mut self, request: &Request) -> Result<(Pending, usize)> {
        let inputs = self.job.inputs.of_request(request)?;
        let all_bytes: usize = inputs.iter().map(|(_, value)| size(value)).sum();
        // An empty input still has a result, so it counts as one byte.
        let bytes = all_bytes.saturating_sub(self.shared_bytes).max(1);
        let pending = self.job.session.submit(inputs).map_err(super::run::with_advice)?;
        self.input_bytes += bytes;
        Ok((pending, bytes))
    }

    fn wait(&mut self, pending: Pending, input_bytes: usize) -> Result<Outputs> {
        self.input_bytes -= input_bytes;
        let outputs = pending.wait()?;
        let growth = outputs.values().iter().map(size).sum::<usize>() as f64 / input_bytes as f64;
        self.growth = Some(self.growth.map_or(growth, |most| most.max(growth)));
        Ok(outputs)
    }
}

impl Iterator for ReadAhead<'_> {
    type Item = Result<Outputs>;

    fn next(&mut self) -> Option<Result<Outputs>> {
        while self.has_room()
            && let Some(request) = self.unread.next()
        {
            let submitted = self.submit(request);
            self.under_way.push_back(submitted);
        }
        Some(self.under_way.pop_front()?.and_then(|(pending, bytes)| self.wait(pending, bytes)))
    }
}

fn size(value: &Value) -> usize {
    value.tensors().iter().map(|tensor| tensor.bytes().len()).sum()
}

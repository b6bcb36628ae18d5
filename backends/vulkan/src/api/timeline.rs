//! Submissions in order, counted by a timeline semaphore.

use std::sync::Arc;
use std::time::{Duration, Instant};

use abreast_hal::Result;
use ash::vk;
use parking_lot::Mutex;

use super::{CommandBuffer, Context, failed};

/// How long a wait polls a discrete GPU before it sleeps. Waking takes as long as a small model's run.
const POLLING_TIME: Duration = Duration::from_millis(5);

pub(crate) struct Timeline {
    semaphore: vk::Semaphore,
    queue: usize,
    submitted: Mutex<u64>,
    context: Arc<Context>,
}

/// The end of one submission.
#[derive(Clone)]
pub(crate) struct Ticket {
    timeline: Arc<Timeline>,
    value: u64,
}

impl Timeline {
    /// A timeline on the queue for the host's transfers.
    pub fn for_transfers(context: &Arc<Context>) -> Result<Arc<Self>> {
        Self::new(context, 0)
    }

    /// A timeline for the stream with this number, on another queue if there is one.
    pub fn for_stream(context: &Arc<Context>, number: usize) -> Result<Arc<Self>> {
        Self::new(context, number.checked_rem(context.queues.len() - 1).map_or(0, |other| other + 1))
    }

    fn new(context: &Arc<Context>, queue: usize) -> Result<Arc<Self>> {
        let mut kind = vk::SemaphoreTypeCreateInfo::default().semaphore_type(vk::SemaphoreType::TIMELINE);
        let info = vk::SemaphoreCreateInfo::default().push_next(&mut kind);
        // SAFETY: the device is live and has timeline semaphores.
        let semaphore = unsafe { context.raw.create_semaphore(&info, None) }.map_err(failed("vkCreateSemaphore"))?;
        Ok(Arc::new(Self { semaphore, queue, submitted: Mutex::new(0), context: context.clone() }))
    }

    pub fn submit(self: &Arc<Self>, buffers: &mut [&mut CommandBuffer]) -> Result<Ticket> {
        let mut submitted = self.submitted.lock();
        let (semaphores, values) = ([self.semaphore], [*submitted + 1]);
        let handles: Vec<_> = buffers.iter().map(|buffer| buffer.raw).collect();
        let mut signal = vk::TimelineSemaphoreSubmitInfo::default().signal_semaphore_values(&values);
        let info =
            vk::SubmitInfo::default().command_buffers(&handles).signal_semaphores(&semaphores).push_next(&mut signal);
        let queue = self.context.queues[self.queue].lock();
        // SAFETY: the queue is locked, and each buffer is recorded and will wait for the ticket before it changes.
        unsafe { self.context.raw.queue_submit(*queue, &[info], vk::Fence::null()) }
            .map_err(failed("vkQueueSubmit"))?;
        *submitted += 1;
        let ticket = Ticket { timeline: self.clone(), value: *submitted };
        buffers.iter_mut().for_each(|buffer| buffer.latest = Some(ticket.clone()));
        Ok(ticket)
    }

    fn has_reached(&self, value: u64) -> Result<bool> {
        // SAFETY: the semaphore is live.
        let reached = unsafe { self.context.raw.get_semaphore_counter_value(self.semaphore) };
        Ok(reached.map_err(failed("vkGetSemaphoreCounterValue"))? >= value)
    }

    fn sleep_until(&self, value: u64, timeout: Duration) -> Result<bool> {
        let (semaphores, values) = ([self.semaphore], [value]);
        let info = vk::SemaphoreWaitInfo::default().semaphores(&semaphores).values(&values);
        // SAFETY: the semaphore is live.
        match unsafe { self.context.raw.wait_semaphores(&info, timeout.as_nanos().try_into().unwrap_or(u64::MAX)) } {
            Ok(()) => Ok(true),
            Err(vk::Result::TIMEOUT) => Ok(false),
            Err(status) => Err(failed("vkWaitSemaphores")(status)),
        }
    }
}

impl Drop for Timeline {
    fn drop(&mut self) {
        // SAFETY: each submission's command buffers held a ticket, and so this timeline, until it had ended.
        unsafe { self.context.raw.destroy_semaphore(self.semaphore, None) };
    }
}

impl Ticket {
    /// `Ok(false)` means that the time ran out.
    pub fn wait(&self, timeout: Option<Duration>) -> Result<bool> {
        let (timeline, timeout, start) = (&self.timeline, timeout.unwrap_or(Duration::MAX), Instant::now());
        if timeline.context.adapter.properties.device_type == vk::PhysicalDeviceType::DISCRETE_GPU {
            while start.elapsed() < POLLING_TIME.min(timeout) {
                if timeline.has_reached(self.value)? {
                    return Ok(true);
                }
                std::hint::spin_loop();
            }
        }
        timeline.sleep_until(self.value, timeout.saturating_sub(start.elapsed()))
    }
}

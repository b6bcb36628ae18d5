//! Executables, command lists, queues and fences.

use std::pin::Pin;
use std::sync::{Arc, mpsc};
use std::task::{Context, Poll, Wake, Waker};
use std::time::{Duration, Instant};

use abreast_graph::ops::Gather;
use abreast_graph::{Builder, DataType, Tensor, TensorType};
use abreast_hal::{Command, Device, Error, MemoryKind};

use super::increment::{Increment, in_either_precision};
use super::{Clause, offered, require};
use crate::check::{Outcome, Verdict};

/// Longer than any of this work takes, on any device.
const PATIENCE: Duration = Duration::from_secs(120);

pub(super) const CLAUSES: &[Clause] = &[
    ("a_command_list_is_reused", reuse),
    ("arguments_need_only_element_alignment", unaligned_arguments),
    ("submissions_run_in_order", order_in_a_queue),
    ("fences_order_two_queues", order_across_queues),
    ("a_fence_ends_with_its_work", fences),
    ("a_fence_wakes_its_task", futures),
    ("a_fence_times_its_work", elapsed),
    ("a_command_list_is_rebound", rebinding),
    ("an_evicted_executable_runs_again", eviction),
    ("dropped_work_keeps_its_buffers", dropped_work),
    ("a_bad_index_fails_its_fence_only", bad_index),
    ("blobs_go_out_and_in", blobs),
    ("threads_share_an_executable", threads),
    ("nothing_leaks", leaks),
];

fn reuse(device: &Device) -> Verdict<()> {
    let increment = Increment::new(device, 100)?;
    let (from, to) = (increment.buffer(0)?, increment.buffer(0)?);
    let list = device.queue()?.record(vec![increment.command(&from, &to)])?;
    for value in 1..10 {
        from.write(increment.tensor(10 * value)?.bytes())?;
        if value % 2 == 0 {
            list.run()?
        } else {
            list.submit(&[])?.wait()?
        }
        increment.expect(&to, 10 * value + 1)?;
    }
    Ok(())
}

fn unaligned_arguments(device: &Device) -> Verdict<()> {
    let increment = Increment::new(device, 100)?;
    let (bytes, element) = (increment.ty().bytes(), increment.ty().dtype.size());
    let both = device.allocate(2 * bytes + element, MemoryKind::Device)?;
    let (from, to) = (both.view(element, bytes)?, both.view(element + bytes, bytes)?);
    from.write(increment.tensor(4)?.bytes())?;
    device.queue()?.record(vec![increment.command(&from, &to)])?.run()?;
    increment.expect(&to, 5).and(increment.expect(&from, 4))
}

fn order_in_a_queue(device: &Device) -> Verdict<()> {
    let (increment, queue) = (Increment::new(device, 100)?, device.queue()?);
    let buffer = increment.buffer(0)?;
    let lists = [increment.there_and_back(&queue, &buffer, 1)?, increment.there_and_back(&queue, &buffer, 2)?];
    let fences = (0..20).map(|turn| lists[turn % 2].submit(&[])).collect::<Result<Vec<_>, _>>()?;
    fences[19].wait()?;
    require!(fences.iter().all(abreast_hal::Fence::is_done), "a submission ended before an earlier one");
    increment.expect(&buffer, 60)
}

fn order_across_queues(device: &Device) -> Verdict<()> {
    let increment = Increment::new(device, 1 << 16)?;
    let buffer = increment.buffer(0)?;
    let lists = [
        increment.there_and_back(&device.queue()?, &buffer, 2)?,
        increment.there_and_back(&device.queue()?, &buffer, 2)?,
    ];
    let mut fence = lists[0].submit(&[])?;
    for turn in 1..6 {
        fence = lists[turn % 2].submit(&[fence])?;
    }
    fence.wait()?;
    increment.expect(&buffer, 24)
}

fn fences(device: &Device) -> Verdict<()> {
    let increment = Increment::new(device, 1 << 20)?;
    let buffer = increment.buffer(0)?;
    let list = increment.there_and_back(&device.queue()?, &buffer, 8)?;
    let fence = list.submit(&[])?;
    for timeout in [Duration::ZERO, Duration::from_micros(50)] {
        let outcome = fence.wait_for(timeout);
        require!(matches!(outcome, Ok(()) | Err(Error::Timeout)), "a short wait gave {outcome:?}");
    }
    fence.wait_for(PATIENCE)?;
    increment.expect(&buffer, 16)
}

struct Alarm(mpsc::Sender<()>);

impl Wake for Alarm {
    fn wake(self: Arc<Self>) {
        // The check may have ended by now.
        let _ = self.0.send(());
    }
}

fn futures(device: &Device) -> Verdict<()> {
    let increment = Increment::new(device, 1 << 20)?;
    let buffer = increment.buffer(0)?;
    let list = increment.there_and_back(&device.queue()?, &buffer, 8)?;
    let (alarm, rings) = mpsc::channel();
    let waker = Waker::from(Arc::new(Alarm(alarm)));
    let sleep = || rings.recv_timeout(PATIENCE).map_err(|_| Outcome::Failed("the task was never woken".into()));

    let mut fence = list.submit(&[])?;
    fence.wake_when_done(&waker);
    sleep()?;
    require!(fence.is_done(), "the task was woken before its work had ended");
    fence = list.submit(&[])?;
    loop {
        match Pin::new(&mut fence).poll(&mut Context::from_waker(&waker)) {
            Poll::Ready(outcome) => break outcome?,
            Poll::Pending => sleep()?,
        }
    }
    increment.expect(&buffer, 32)
}

fn elapsed(device: &Device) -> Verdict<()> {
    let increment = Increment::new(device, 1 << 20)?;
    let list = increment.there_and_back(&device.queue()?, &increment.buffer(0)?, 4)?;
    let start = Instant::now();
    let fences = [list.submit(&[])?, list.submit(&[])?];
    fences[1].wait()?;
    // The two clocks may drift apart a little.
    let by_host = start.elapsed().mul_f64(1.05) + Duration::from_micros(100);
    let [Some(first), Some(second)] = fences.each_ref().map(abreast_hal::Fence::elapsed) else {
        return Err(Outcome::Unsupported("its fences keep no time".into()));
    };
    let is_plausible = first.min(second) > Duration::from_micros(1) && first + second <= by_host;
    require!(is_plausible, "two submissions took {first:?} and {second:?} by its clock, and {by_host:?} by the host's");
    Ok(())
}

fn rebinding(device: &Device) -> Verdict<()> {
    let increment = Increment::new(device, 100)?;
    let buffers = (0..4).map(|number| increment.buffer(10 * number)).collect::<Verdict<Vec<_>>>()?;
    let list = device.queue()?.record(vec![increment.command(&buffers[0], &buffers[1])])?;
    list.submit(&[])?;
    let list = list.rebind(vec![increment.command(&buffers[2], &buffers[3])])?;
    buffers[0].write(increment.tensor(50)?.bytes())?;
    list.run()?;
    increment.expect(&buffers[1], 1).and(increment.expect(&buffers[3], 21))
}

fn eviction(device: &Device) -> Verdict<()> {
    let increment = Increment::new(device, 1 << 14)?;
    let buffer = increment.buffer(0)?;
    let list = increment.there_and_back(&device.queue()?, &buffer, 1)?;
    list.submit(&[])?;
    increment.executable.evict()?;
    list.run()?;
    increment.executable.evict()?;
    list.run()?;
    increment.expect(&buffer, 6)
}

fn dropped_work(device: &Device) -> Verdict<()> {
    let (increment, queue) = (Increment::new(device, 1 << 20)?, device.queue()?);
    let buffer = increment.buffer(0)?;
    increment.there_and_back(&queue, &buffer, 4)?.submit(&[])?;
    // If the list's other buffer were freed, this one might take its place.
    let bystander = increment.buffer(99)?;
    increment.expect(&buffer, 8).and(increment.expect(&bystander, 99))
}

fn bad_index(device: &Device) -> Verdict<()> {
    let graph = in_either_precision(device, |dtype| {
        let mut builder = Builder::new();
        let table = builder.constant(Tensor::from_wide(TensorType::new(dtype, [3]), &[10.0, 11.0, 12.0])?);
        let index = builder.input(TensorType::new(DataType::I64, [1]))?;
        let picked = builder.add(Gather { axis: 0 }, &[table, index])?;
        Ok(builder.finish(&[picked])?)
    })?;
    let ty = graph.ty(graph.outputs()[0]);
    let (index, result) = (device.allocate(8, MemoryKind::Device)?, device.allocate(ty.bytes(), MemoryKind::Device)?);
    let command = Command::Execute {
        executable: device.compile(&graph)?,
        inputs: vec![index.clone()],
        outputs: vec![result.clone()],
    };
    let list = device.queue()?.record(vec![command])?;
    for bad in [3, -4, 1 << 32, i64::MIN] {
        index.write(&bad.to_ne_bytes())?;
        let outcome = if bad < 0 { list.run() } else { list.submit(&[])?.wait() };
        let is_named = matches!(&outcome, Err(Error::Graph(error)) if matches!(error.cause(), abreast_graph::Error::IndexOutOfRange));
        require!(is_named, "index {bad} of 3 gave {outcome:?}");
        index.write(&(-1i64).to_ne_bytes())?;
        list.run()?;
        require!(result.to_tensor(ty)?.to_wide::<f64>()? == [12.0], "the run after a failure is wrong");
    }
    Ok(())
}

fn blobs(device: &Device) -> Verdict<()> {
    let mut increment = Increment::new(device, 100)?;
    let blob = offered(increment.executable.export())?;
    require!(device.import(&increment.graph, b"not a blob").is_err(), "it imported rubbish");
    increment.executable = device.import(&increment.graph, &blob)?;
    let buffer = increment.buffer(1)?;
    increment.there_and_back(&device.queue()?, &buffer, 1)?.run()?;
    increment.expect(&buffer, 3)
}

fn threads(device: &Device) -> Verdict<()> {
    let (increment, shared) = (Increment::new(device, 1 << 14)?, device.queue()?);
    let work = |number: usize| {
        let (queue, buffer) =
            (if number < 2 { shared.clone() } else { device.queue()? }, increment.buffer(100 * number)?);
        let list = increment.there_and_back(&queue, &buffer, 1)?;
        (1..=20).try_for_each(|turn| {
            list.run()?;
            increment.expect(&buffer, 100 * number + 2 * turn)
        })
    };
    std::thread::scope(|scope| {
        let workers: Vec<_> = (0..4).map(|number| scope.spawn(move || work(number))).collect();
        workers
            .into_iter()
            .try_for_each(|worker| worker.join().unwrap_or(Err(Outcome::Failed("a thread panicked".into()))))
    })
}

fn leaks(device: &Device) -> Verdict<()> {
    let cycle = || {
        reuse(device)?;
        device.memory_in_use().ok_or_else(|| Outcome::Unsupported("it doesn't count its memory".into()))
    };
    let settled = cycle()?;
    for _ in 0..10 {
        let in_use = cycle()?;
        require!(
            in_use <= settled,
            "it held {settled} bytes after one cycle of compiling and running, and later {in_use}"
        );
    }
    Ok(())
}

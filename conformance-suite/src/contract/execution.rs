//! Executables, command lists, queues and fences.

use std::time::Duration;

use abreast_graph::ops::{Binary, Gather};
use abreast_graph::{Builder, DataType, Graph, Tensor, TensorType};
use abreast_hal::{Buffer, Command, CommandList, Device, Error, Executable, MemoryKind, Queue, Support};

use super::{Clause, require};
use crate::check::{Outcome, Verdict};

pub(super) const CLAUSES: &[Clause] = &[
    ("a_command_list_is_reused", reuse),
    ("arguments_need_only_element_alignment", unaligned_arguments),
    ("submissions_run_in_order", order_in_a_queue),
    ("fences_order_two_queues", order_across_queues),
    ("a_fence_ends_with_its_work", fences),
    ("dropped_work_keeps_its_buffers", dropped_work),
    ("a_bad_index_fails_its_fence_only", bad_index),
    ("blobs_go_out_and_in", blobs),
    ("threads_share_an_executable", threads),
    ("nothing_leaks", leaks),
];

/// An executable that adds one to each element, in whichever float type the device takes.
struct Increment {
    graph: Graph,
    executable: Executable,
}

fn supported(device: &Device, graph: &Graph) -> Verdict<()> {
    match (0..graph.nodes().len())
        .map(|node| device.supports(graph, node))
        .find(|answer| matches!(answer, Support::No(_)))
    {
        Some(Support::No(reason)) => Err(Outcome::Unsupported(reason)),
        _ => Ok(()),
    }
}

impl Increment {
    fn new(device: &Device, elements: usize) -> Verdict<Self> {
        let graph_of = |dtype| {
            let mut builder = Builder::new();
            let x = builder.input(TensorType::new(dtype, [elements]))?;
            let ones = builder.constant(Tensor::from_wide(TensorType::new(dtype, [elements]), &vec![1.0; elements])?);
            let y = builder.add(Binary::Add, &[x, ones])?;
            let graph = builder.finish(&[y])?;
            supported(device, &graph).map(|()| graph)
        };
        let graph = graph_of(DataType::F32).or_else(|_| graph_of(DataType::F16))?;
        Ok(Self { executable: device.compile(&graph)?, graph })
    }

    fn ty(&self) -> &TensorType {
        &self.executable.inputs()[0]
    }

    fn tensor(&self, value: usize) -> Verdict<Tensor> {
        Ok(Tensor::from_wide(self.ty().clone(), &vec![value as f64; self.ty().elements()])?)
    }

    fn buffer(&self, value: usize) -> Verdict<Buffer> {
        Ok(self.executable.device().upload(&self.tensor(value)?)?)
    }

    fn command(&self, from: &Buffer, to: &Buffer) -> Command {
        Command::Execute { executable: self.executable.clone(), inputs: vec![from.clone()], outputs: vec![to.clone()] }
    }

    /// A list that adds `2 * trips` to `buffer`, going back and forth through another.
    fn there_and_back(&self, queue: &Queue, buffer: &Buffer, trips: usize) -> Verdict<CommandList> {
        let other = self.buffer(0)?;
        Ok(queue
            .record((0..trips).flat_map(|_| [self.command(buffer, &other), self.command(&other, buffer)]).collect())?)
    }

    fn expect(&self, buffer: &Buffer, value: usize) -> Verdict<()> {
        let actual = buffer.to_tensor(self.ty())?;
        require!(actual == self.tensor(value)?, "every element should be {value}, but the buffer holds {actual:?}");
        Ok(())
    }
}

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
    fence.wait_for(Duration::from_secs(120))?;
    increment.expect(&buffer, 16)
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
    let table = Tensor::vector(vec![10f32, 11.0, 12.0]);
    let mut builder = Builder::new();
    let operands = [builder.constant(table), builder.input(TensorType::new(DataType::I64, [1]))?];
    let picked = builder.add(Gather { axis: 0 }, &operands)?;
    let graph = builder.finish(&[picked])?;
    supported(device, &graph)?;
    let (index, result) = (device.allocate(8, MemoryKind::Device)?, device.allocate(4, MemoryKind::Device)?);
    let command = Command::Execute {
        executable: device.compile(&graph)?,
        inputs: vec![index.clone()],
        outputs: vec![result.clone()],
    };
    let list = device.queue()?.record(vec![command])?;
    for bad in [3, -4, 1 << 32, i64::MIN] {
        index.write(&bad.to_ne_bytes())?;
        let outcome = list.submit(&[])?.wait();
        let is_named = matches!(&outcome, Err(Error::Graph(error)) if matches!(error.cause(), abreast_graph::Error::IndexOutOfRange));
        require!(is_named, "index {bad} of 3 gave {outcome:?}");
        index.write(&(-1i64).to_ne_bytes())?;
        list.run()?;
        require!(
            result.to_tensor(graph.ty(graph.outputs()[0]))? == Tensor::vector(vec![12f32]),
            "the run after a failure is wrong"
        );
    }
    Ok(())
}

fn blobs(device: &Device) -> Verdict<()> {
    let mut increment = Increment::new(device, 100)?;
    let blob = match increment.executable.export() {
        Err(unsupported @ Error::Unsupported(_)) => return Err(Outcome::Unsupported(unsupported.to_string())),
        blob => blob?,
    };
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

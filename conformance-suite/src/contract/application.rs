//! The application's own kernels and images.

#![allow(unsafe_code)]

use abreast_graph::{DataType, Tensor, TensorType};
use abreast_hal::{Argument, Aspect, Buffer, Channel, Command, Device, Error, ImageType, Kernel, Language, MemoryKind};

use super::increment::Increment;
use super::{Clause, contents, needs, offered, require};
use crate::check::{Outcome, Verdict};

pub(super) const CLAUSES: &[Clause] = &[
    ("a_kernel_takes_views_and_values", views_and_values),
    ("a_kernel_feeds_a_graph_in_one_list", beside_a_graph),
    ("a_bad_kernel_gives_its_log", bad_source),
    ("a_kernel_reads_and_writes_images", images),
];

/// Every launch covers this grid, with groups that fit it.
const WIDTH: u32 = 12;
const HEIGHT: u32 = 4;
const GROUP: [u32; 3] = [4, 2, 1];
const GROUPS: [u32; 3] = [WIDTH / GROUP[0], HEIGHT / GROUP[1], 1];
const WORDS: usize = (WIDTH * HEIGHT) as usize;

fn no_language() -> Outcome {
    Outcome::Unsupported("it runs no such kernel of the application's".into())
}

/// The source and the entry point.
fn affine_source(device: &Device) -> Verdict<(&'static str, &'static str)> {
    match device.kernel_language() {
        Some(Language::CudaC) => Ok((include_str!("kernels/affine.cu"), "affine")),
        Some(Language::OpenClC) => Ok((include_str!("kernels/affine.cl"), "affine")),
        Some(Language::Glsl) => Ok((include_str!("kernels/affine.comp"), "main")),
        _ => Err(no_language()),
    }
}

struct Affine(Kernel);

impl Affine {
    fn new(device: &Device) -> Verdict<Self> {
        let (source, entry) = affine_source(device)?;
        Ok(Self(device.compile_kernel(source, entry)?))
    }

    /// `to += from * factor`, in words.
    fn command(&self, from: &Buffer, factor: u32, to: &Buffer) -> Verdict<Command> {
        require!([from.len(), to.len()] == [4 * WORDS; 2], "the check's buffers don't fit its kernel");
        let arguments = vec![
            Argument::Read(from.clone()),
            Argument::value(factor),
            Argument::Write(to.clone()),
            Argument::value(WIDTH),
        ];
        // SAFETY: these are its arguments, and each thread has one word of each buffer.
        Ok(unsafe { self.0.launch(GROUPS, GROUP, arguments) }?)
    }
}

fn views_and_values(device: &Device) -> Verdict<()> {
    let affine = Affine::new(device)?;
    let mut expected: Vec<u32> = (0..4096).collect();
    let all = device.upload(&Tensor::vector(expected.clone()))?;
    let view = |word: usize| all.view(4 * word, 4 * WORDS);
    // The first and last are aligned for any driver, and the others for none. The last reads what the first wrote.
    let launches = [(0, 3, 1024), (1, 5, 2048), (1024, 7, 101), (1024, 2, 3072)];
    let mut commands = Vec::new();
    for (from, factor, to) in launches {
        commands.push(affine.command(&view(from)?, factor, &view(to)?)?);
    }
    let list = device.queue()?.record(commands)?;
    for run in 1..=6 {
        list.submit(&[])?.wait()?;
        for (from, factor, to) in launches {
            (0..WORDS).for_each(|at| expected[to + at] += expected[from + at] * factor);
        }
        require!(contents(&all)? == Tensor::vector(expected.clone()).bytes(), "the words are wrong after run {run}");
    }
    Ok(())
}

/// With a factor of one, the kernel copies floats to zeroed memory.
fn beside_a_graph(device: &Device) -> Verdict<()> {
    let (affine, increment) = (Affine::new(device)?, Increment::new(device, WORDS)?);
    let [given, input, output, result] =
        [increment.buffer(0)?, increment.buffer(0)?, increment.buffer(0)?, increment.buffer(0)?];
    let list = device.queue()?.record(vec![
        Command::Fill { to: input.clone(), byte: 0 },
        Command::Fill { to: result.clone(), byte: 0 },
        affine.command(&given, 1, &input)?,
        increment.command(&input, &output),
        affine.command(&output, 1, &result)?,
    ])?;
    for value in 1..=6 {
        given.write(increment.tensor(10 * value)?.bytes())?;
        list.run()?;
        increment.expect(&result, 10 * value + 1)?;
    }
    Ok(())
}

fn bad_source(device: &Device) -> Verdict<()> {
    let (source, entry) = affine_source(device)?;
    let outcome = device.compile_kernel(&source.replace("* factor", "* no_such_name"), entry);
    let names_it = matches!(&outcome, Err(Error::Compile { log }) if log.contains("no_such_name"));
    require!(names_it, "an undeclared name gave {outcome:?}");
    require!(device.compile_kernel(source, "no_such_kernel").is_err(), "it found an entry point that is not there");

    let kernel = device.compile_kernel(source, entry)?;
    let arguments = vec![Argument::Write(device.allocate(4, MemoryKind::Device)?)];
    // SAFETY: the launch is never recorded.
    let outcome = unsafe { kernel.launch([1; 3], [1 << 30, 1, 1], arguments) };
    require!(matches!(outcome, Err(Error::OverLimit { .. })), "an absurd group gave {outcome:?}");
    Ok(())
}

fn images(device: &Device) -> Verdict<()> {
    needs(device, Aspect::Images)?;
    let kernel = match device.kernel_language() {
        Some(Language::OpenClC) => device.compile_kernel(include_str!("kernels/transpose.cl"), "transpose")?,
        Some(Language::Glsl) => device.compile_kernel(include_str!("kernels/transpose.comp"), "main")?,
        _ => return Err(no_language()),
    };
    let image =
        |width, height, channel| offered(device.allocate_image(ImageType { width, height, channels: 4, channel }));
    let (from, to) = (image(WIDTH, HEIGHT, Channel::Unorm8)?, image(HEIGHT, WIDTH, Channel::F32)?);
    let given: Vec<u8> = (0..4 * WORDS).map(|byte| byte as u8).collect();
    from.write(&given)?;
    // SAFETY: these are its arguments, and each thread has one pixel of each image.
    let launch =
        unsafe { kernel.launch(GROUPS, GROUP, vec![Argument::ReadImage(from), Argument::WriteImage(to.clone())]) };
    device.queue()?.record(vec![launch?])?.run()?;

    let written = Tensor::build(TensorType::new(DataType::F32, [4 * WORDS]), |rows| to.read(rows))?;
    for (at, value) in written.as_slice::<f32>()?.iter().enumerate() {
        let (x, y, channel) = (at / 4 / HEIGHT as usize, at / 4 % HEIGHT as usize, at % 4);
        let expected = f32::from(given[(y * WIDTH as usize + x) * 4 + channel]) / 255.0;
        let is_close = (value - expected).abs() < 1e-6;
        require!(is_close, "channel {channel} of pixel ({x}, {y}) is {value}, not {expected}");
    }
    Ok(())
}

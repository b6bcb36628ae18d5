//! The back end's own features. These run again for each version that the driver poses as.

use abreast::graph::DataType::{self, F16, F32, I64};
use abreast::graph::ops::{Binary, Gather, Unary};
use abreast::graph::{self, Builder, Graph, Origin, Source, Tensor, TensorType, rewrite};
use abreast::hal::backend::Settings;
use abreast::hal::{ArtifactCache, Buffer, Command, Device, Error, Executable, MemoryKind, Support};
use libtest_mimic::Trial;

use crate::{Outcome, open};

pub fn trials() -> Vec<Trial> {
    macro_rules! each {
        ($($test:ident),+ $(,)?) => { vec![$(Trial::test(concat!("features::", stringify!($test)), $test)),+] };
    }
    each![
        the_version_is_negotiated,
        single_precision_needs_the_option,
        indices_are_checked_on_their_way_in,
        blobs_are_cached_and_exported,
        a_list_is_rebound,
        layers_are_timed,
        options_reach_the_compiler,
        eviction_frees_memory_until_the_next_run,
    ]
}

/// The graph extension's minor version, as the driver was told to pose.
pub fn minor() -> u32 {
    std::env::var("TEST_NPU_VERSION").map_or(18, |version| version[2..].parse().unwrap()).min(18)
}

/// Two inputs and two outputs of different shapes, so that any two swapped would show.
pub struct Sample {
    pub graph: Graph,
    pub inputs: [Tensor; 2],
}

impl Sample {
    pub fn new(dtype: DataType) -> graph::Result<Self> {
        let tensor = |shape: &[usize], values: &[f64]| Tensor::from_wide(TensorType::new(dtype, shape), values);
        let inputs = [tensor(&[2, 3], &[1.0, -2.0, 3.0, -4.0, 5.0, -6.0])?, tensor(&[3], &[0.5, 1.0, -8.0])?];
        let mut builder = Builder::new();
        let (x, y) = (builder.input(inputs[0].ty().clone())?, builder.input(inputs[1].ty().clone())?);
        let source = Source { name: "difference".into(), op_type: "Sub".into() };
        builder.set_origin(Origin { sources: [source.into()].into(), ..Origin::default() });
        let difference = builder.add(Binary::Sub, &[x, y])?;
        builder.set_origin(Origin::default());
        let positive = builder.add(Unary::Relu, &[y])?;
        Ok(Self { graph: builder.finish(&[positive, difference])?, inputs })
    }

    /// The inputs and the outputs, each starting `offset` bytes into an allocation.
    fn buffers(&self, device: &Device, offset: usize) -> abreast::hal::Result<[Vec<Buffer>; 2]> {
        let buffer =
            |ty: &TensorType| device.allocate(offset + ty.bytes(), MemoryKind::Device)?.view(offset, ty.bytes());
        let filled =
            |input: &Tensor| buffer(input.ty()).and_then(|buffer| buffer.write(input.bytes()).map(|()| buffer));
        let outputs = self.graph.outputs().iter().map(|&output| buffer(self.graph.ty(output)));
        Ok([self.inputs.iter().map(filled).collect::<Result<_, _>>()?, outputs.collect::<Result<_, _>>()?])
    }

    fn expect(&self, outputs: &[Buffer]) -> abreast::hal::Result<()> {
        for (buffer, expected) in outputs.iter().zip(self.graph.evaluate(&self.inputs)?) {
            assert_eq!(buffer.to_tensor(expected.ty())?, expected);
        }
        Ok(())
    }

    pub fn run(&self, executable: &Executable) -> abreast::hal::Result<()> {
        let [inputs, outputs] = self.buffers(executable.device(), 0)?;
        let command = Command::Execute { executable: executable.clone(), inputs, outputs: outputs.clone() };
        executable.device().queue()?.record(vec![command])?.submit(&[])?.wait()?;
        self.expect(&outputs)
    }
}

fn with_option(name: &str, value: &str) -> abreast::hal::Result<Device> {
    let mut settings = Settings::default();
    settings.options.insert(name.into(), value.into());
    open(&settings)
}

fn the_version_is_negotiated() -> Outcome {
    let device = open(&Settings::default())?;
    let details = &device.info().details;
    assert_eq!(details["graph_extension"], format!("1.{}", minor()));
    assert_eq!(details.contains_key("elf_version"), minor() >= 6);
    assert_eq!(details.get("compiler_options").is_some_and(|options| options.contains("PERF_COUNT")), minor() >= 11);
    assert_eq!(device.memory_in_use().is_some(), minor() >= 5);
    let sample = Sample::new(F16)?;
    let executable = device.compile(&sample.graph)?;
    assert_eq!(executable.build_log().contains("bytes of blob"), minor() >= 4);
    Ok(sample.run(&executable)?)
}

fn single_precision_needs_the_option() -> Outcome {
    let (device, sample) = (open(&Settings::default())?, Sample::new(F32)?);
    let answer = device.supports(&sample.graph, 0);
    assert!(matches!(&answer, Support::No(reason) if reason.contains("--precision f16")), "{answer:?}");
    let allowed = rewrite::to_half_precision(&sample.graph)?;
    assert!(device.caveats(&allowed, 0).contains(&abreast::hal::Caveat::ComputesInHalf));
    Ok(sample.run(&device.compile(&allowed)?)?)
}

fn indices_are_checked_on_their_way_in() -> Outcome {
    let device = open(&Settings::default())?;
    let table = Tensor::from_wide(TensorType::new(F16, [3]), &[10.0, 11.0, 12.0])?;
    let mut builder = Builder::new();
    let operands = [builder.constant(table), builder.input(TensorType::new(I64, [2]))?];
    let picked = builder.add(Gather { axis: 0 }, &operands)?;
    let graph = builder.finish(&[picked])?;
    let pick = |index: i64| device.evaluate(&graph, &[Tensor::vector(vec![1, index])]);
    assert_eq!(pick(-1)?[0].to_wide::<f64>()?, [11.0, 12.0]);
    for bad in [3, -4, 1 << 32, i64::MIN] {
        assert!(
            matches!(pick(bad), Err(Error::Graph(error)) if matches!(error.cause(), graph::Error::IndexOutOfRange))
        );
    }
    Ok(())
}

fn blobs_are_cached_and_exported() -> Outcome {
    let (folder, sample, mut settings) = (tempfile::tempdir()?, Sample::new(F16)?, Settings::default());
    settings.cache = ArtifactCache::at(folder.path());
    for expected in [(1, 0), (0, 1)] {
        let device = open(&settings)?;
        let executable = device.compile(&sample.graph)?;
        sample.run(&executable)?;
        let statistics = device.compile_statistics();
        assert_eq!((statistics.compiled, statistics.from_cache), expected);

        let mut blob = executable.export()?;
        sample.run(&device.import(&sample.graph, &blob)?)?;
        let other = rewrite::to_half_precision(&Sample::new(F32)?.graph)?;
        assert!(device.import(&other, &blob).is_err(), "it took another graph's blob");
        blob[100] ^= 1;
        assert!(device.import(&sample.graph, &blob).is_err(), "it took a damaged blob");
    }
    Ok(())
}

fn a_list_is_rebound() -> Outcome {
    let (device, sample) = (open(&Settings::default())?, Sample::new(F16)?);
    let executable = device.compile(&sample.graph)?;
    let command = |[inputs, outputs]: [Vec<Buffer>; 2]| {
        vec![Command::Execute { executable: executable.clone(), inputs, outputs }]
    };
    let mut list = device.queue()?.record(command(sample.buffers(&device, 0)?))?;
    // From direct arguments to staged ones, and back.
    for offset in [0, 2, 6, 64] {
        let buffers = sample.buffers(&device, offset)?;
        list = list.rebind(command(buffers.clone()))?;
        list.run()?;
        sample.expect(&buffers[1])?;
    }
    Ok(())
}

fn layers_are_timed() -> Outcome {
    let (device, sample) = (open(&Settings::default())?, Sample::new(F16)?);
    let [inputs, outputs] = sample.buffers(&device, 0)?;
    let steps = device.compile(&sample.graph)?.profile(&inputs, &outputs)?;
    assert_eq!(steps.iter().map(|step| &step.label[..]).collect::<Vec<_>>(), ["Subtract", "Relu"]);
    assert_eq!(steps[0].sources[0].name, "difference");
    assert!(steps.iter().all(|step| !step.duration.is_zero()));
    Ok(sample.expect(&outputs)?)
}

fn options_reach_the_compiler() -> Outcome {
    let sample = Sample::new(F16)?;
    let run = |name, value| sample.run(&with_option(name, value)?.compile(&sample.graph)?);
    run("compiler", "NPU_TURBO=YES;NPU_ENABLE_STRIDES_FOR=0,1")?;
    run("priority", "low")?;
    run("driver_cache", "true")?;
    assert_eq!(run("secure_compile", "true").is_ok(), minor() >= 17);
    assert!(matches!(run("priority", "urgent"), Err(Error::InvalidArgument(_))));
    let refusal = run("compiler", "NO_SUCH_KEY=1").unwrap_err().to_string();
    assert_eq!(refusal.contains("NO_SUCH_KEY"), minor() >= 4, "{refusal}");
    Ok(())
}

fn eviction_frees_memory_until_the_next_run() -> Outcome {
    let (device, sample) = (open(&Settings::default())?, Sample::new(F16)?);
    let executable = device.compile(&sample.graph)?;
    let resident = device.memory_in_use();
    executable.evict()?;
    assert_eq!(device.memory_in_use() < resident, minor() >= 16);
    sample.run(&executable)?;
    assert_eq!(device.memory_in_use(), resident);
    Ok(())
}

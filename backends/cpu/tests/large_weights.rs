//! What the large weights of language models take in memory, and tables that are left in their files.

use std::fs::{self, File};
use std::num::NonZeroUsize;
use std::path::PathBuf;
use std::thread;

use abreast_cpu::CpuBackend;
use abreast_graph::DataType::{BF16, F16, F32};
use abreast_graph::ops::{Blocks, DequantizeMatMul, Gather, Packing, Scheme};
use abreast_graph::{Builder, Constant, DataType, Given, Graph, Op, Program, Tensor, TensorType, ValueId, onnx};
use abreast_hal::backend::Settings;
use abreast_hal::{Command, Device, Error, Executable, MemoryKind, Result};
use tempfile::TempDir;

/// Rows of this length don't divide the size in which a table is read, and the last such line is short.
const WIDTH: usize = 200;
const ROWS: usize = 8003;

fn device() -> Result<Device> {
    let mut settings = Settings::default();
    settings.threads = NonZeroUsize::new(3);
    Ok(Device::list(&CpuBackend::default(), &settings)?.remove(0))
}

/// A table in a model's file. Each element is its own position.
struct TableFile {
    table: Constant,
    path: PathBuf,
    _folder: TempDir,
}

impl TableFile {
    fn new() -> Result<Self> {
        let table = Tensor::new([ROWS, WIDTH], (0..ROWS * WIDTH).map(|position| position as f32).collect())?;
        let folder = TempDir::new().unwrap();
        let path = folder.path().join("model.onnx");
        fs::write(&path, onnx::export(&lookup(&table.into(), 1, |_, _| Ok(None))?)?).unwrap();
        let graph = Program::load(&path)?.to_graph(&[Given::Type(TensorType::new(DataType::I64, [1]))])?;
        let table = constant_table(&graph).clone();
        Ok(Self { table, path, _folder: folder })
    }
}

/// What a graph's first node gathers from.
fn constant_table(graph: &Graph) -> &Constant {
    graph.constant(graph.nodes()[0].inputs[0]).unwrap()
}

/// A graph that gathers `count` rows, and gives whatever `more` makes of the table too.
fn lookup(
    table: &Constant,
    count: usize,
    more: impl FnOnce(&mut Builder, ValueId) -> Result<Option<ValueId>>,
) -> Result<Graph> {
    let mut b = Builder::new();
    let (ids, table) = (b.input(TensorType::new(DataType::I64, [count]))?, b.constant(table.clone()));
    let mut outputs = vec![b.add(Gather { axis: 0 }, &[table, ids])?];
    outputs.extend(more(&mut b, outputs[0])?);
    Ok(b.finish(&outputs)?)
}

fn gather(executable: &Executable, ids: &[i64]) -> Result<Tensor> {
    let device = executable.device();
    let inputs = vec![device.upload(&Tensor::vector(ids.to_vec()))?];
    let outputs = executable.outputs().iter().map(|ty| device.allocate(ty.bytes(), MemoryKind::Device));
    let outputs = outputs.collect::<Result<Vec<_>>>()?;
    let command = Command::Execute { executable: executable.clone(), inputs, outputs: outputs.clone() };
    device.queue()?.record(vec![command])?.run()?;
    outputs[0].to_tensor(&executable.outputs()[0])
}

fn rows(ids: &[i64]) -> Tensor {
    let positions = ids.iter().flat_map(|id| (id.rem_euclid(ROWS as i64) as usize * WIDTH..).take(WIDTH));
    Tensor::new([ids.len(), WIDTH], positions.map(|position| position as f32).collect()).unwrap()
}

#[test]
fn a_table_is_read_only_where_it_is_gathered() -> Result<()> {
    let file = TableFile::new()?;
    let executable = device()?.compile(&lookup(&file.table, 3, |_, _| Ok(None))?)?;
    let first = [0, -1, 77];
    assert_eq!(gather(&executable, &first)?, rows(&first));
    let error = gather(&executable, &[0, ROWS as i64, 0]).unwrap_err();
    assert!(error.to_string().contains(&abreast_graph::Error::IndexOutOfRange.to_string()), "{error}");

    File::options().write(true).open(&file.path).unwrap().set_len(1000).unwrap();
    assert_eq!(gather(&executable, &first)?, rows(&first));
    let error = gather(&executable, &[0, 4000, 0]).unwrap_err();
    assert!(matches!(error, Error::Graph(_)) && error.to_string().contains("has changed"), "{error}");
    Ok(())
}

#[test]
#[cfg_attr(not(unix), ignore = "an open file can't be replaced")]
fn a_table_outlives_its_path() -> Result<()> {
    let file = TableFile::new()?;
    let executable = device()?.compile(&lookup(&file.table, 2, |_, _| Ok(None))?)?;
    fs::remove_file(&file.path).unwrap();
    assert_eq!(gather(&executable, &[5, 6000])?, rows(&[5, 6000]));
    fs::write(&file.path, "another model").unwrap();
    assert_eq!(gather(&executable, &[500, 7000])?, rows(&[500, 7000]));
    Ok(())
}

#[test]
fn a_tied_table_of_floats_is_held_once() -> Result<()> {
    let ids = [Tensor::vector(vec![0, 31, 64, -1, -4, 4321i64])];
    let values: Vec<_> = (0..ROWS * WIDTH).map(|position| (position % 251) as f64).collect();
    for (stored, dtype) in [(F32, F32), (F16, F16), (BF16, F32)] {
        for is_transposed in [false, true] {
            let (mut b, device) = (Builder::new(), device()?);
            let ty = TensorType::new(stored, if is_transposed { [WIDTH, ROWS] } else { [ROWS, WIDTH] });
            let weights = b.constant(Tensor::from_wide(ty.clone(), &values)?);
            let weights = b.cast(weights, dtype)?;
            let table = if is_transposed { b.transpose(weights, &[1, 0])? } else { weights };
            let operands = [table, b.input(ids[0].ty().clone())?];
            let embedded = b.add(Gather { axis: 0 }, &operands)?;
            let logits = b.matmul(embedded, weights, false, !is_transposed)?;
            let graph = b.finish(&[embedded, logits])?;

            let _executable = device.compile(&graph)?;
            assert!(device.memory_in_use().unwrap() as usize <= ty.bytes() * 101 / 100);
            let expected =
                Op::from(Gather { axis: 0 }).evaluate(&[constant_table(&graph).tensor()?, ids[0].clone()])?;
            assert_eq!(device.evaluate(&graph, &ids)?[0], expected, "{ty}");
        }
    }
    Ok(())
}

#[test]
fn a_table_that_a_quantised_product_holds_is_not_kept_again() -> Result<()> {
    let (file, device) = (TableFile::new()?, device()?);
    // The table serves as the scales of blocks of four codes.
    let head = |b: &mut Builder, embedded| {
        let row = b.narrow(embedded, 0, 0, 1)?;
        let codes = b.constant(Tensor::zeros(TensorType::new(DataType::U8, [ROWS, WIDTH]))?);
        let operands = [b.concat(&[row; 4], 1)?, codes, b.constant(file.table.clone())];
        let (blocks, packing) = (Some(Blocks { axis: 1, size: 4 }), Some(Packing { bits: 2, length: 4 * WIDTH }));
        let op = DequantizeMatMul { scheme: Scheme { blocks, packing }, allows_8_bit_activations: true };
        Ok(Some(b.add(op, &operands)?))
    };
    let executable = device.compile(&lookup(&file.table, 500, head)?)?;
    // Each block takes a word of codes and a scale.
    assert!(device.memory_in_use().unwrap() as usize <= file.table.ty().bytes() * 11 / 5);
    thread::scope(|scope| {
        for seed in 0..3 {
            let (executable, mut random) = (&executable, fastrand::Rng::with_seed(seed));
            scope.spawn(move || {
                for _ in 0..4 {
                    let ids: Vec<_> = (0..500).map(|_| random.i64(..).rem_euclid(ROWS as i64)).collect();
                    assert_eq!(gather(executable, &ids).unwrap(), rows(&ids));
                }
            });
        }
    });
    Ok(())
}

#[test]
fn reshaped_cast_and_constant_rows_come_from_the_file() -> Result<()> {
    let (file, mut b) = (TableFile::new()?, Builder::new());
    let table = b.constant(file.table.clone());
    let reshaped = b.reshape(table, &[2 * ROWS, WIDTH / 2])?;
    let narrowed = b.cast(reshaped, BF16)?;
    let ids = b.constant(Tensor::vector(vec![-2i64, 9]));
    let folded = b.add(Gather { axis: 0 }, &[table, ids])?;
    assert_eq!(b.as_constant(folded).unwrap().tensor()?, rows(&[-2, 9]));

    let graph = lookup(b.as_constant(narrowed).unwrap(), 2, |_, _| Ok(None))?;
    let ids = [Tensor::vector(vec![3i64, 2 * ROWS as i64 - 1])];
    assert_eq!(device()?.evaluate(&graph, &ids)?, graph.evaluate(&ids)?);
    Ok(())
}

#[test]
fn narrow_weights_stay_narrow() -> Result<()> {
    const SIDE: usize = 256;
    let zeros = |dtype, columns| Tensor::zeros(TensorType::new(dtype, [SIDE, columns]));
    let assert_held = |bytes: usize, product: &dyn Fn(&mut Builder, ValueId) -> Result<ValueId>| {
        let (mut b, device) = (Builder::new(), device()?);
        let x = b.input(TensorType::new(F32, [1, SIDE]))?;
        let y = product(&mut b, x)?;
        let _executable = device.compile(&b.finish(&[y])?)?;
        assert_eq!(device.memory_in_use(), Some(bytes as u64));
        Ok::<_, Error>(())
    };
    for dtype in [F16, BF16] {
        assert_held(2 * SIDE * SIDE, &|b, x| {
            let weights = b.constant(zeros(dtype, SIDE)?);
            let weights = b.cast(weights, F32)?;
            Ok(b.matmul(x, weights, false, false)?)
        })?;
    }
    for (bits, allows_8_bit_activations) in [(2, false), (4, true), (8, true)] {
        let (codes, scales) = (zeros(DataType::U8, SIDE * bits / 8)?, zeros(F16, SIDE / 32)?);
        assert_held(codes.bytes().len() + scales.bytes().len(), &|b, x| {
            let (blocks, packing) = (Some(Blocks { axis: 1, size: 32 }), Some(Packing { bits, length: SIDE }));
            let operands = [x, b.constant(codes.clone()), b.constant(scales.clone())];
            Ok(b.add(DequantizeMatMul { scheme: Scheme { blocks, packing }, allows_8_bit_activations }, &operands)?)
        })?;
    }
    Ok(())
}

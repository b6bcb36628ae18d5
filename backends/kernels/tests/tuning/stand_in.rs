//! A driver that computes nothing. It keeps a log of what it is asked to do, and has a clock that gives each method a set time.

use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};
use std::sync::{Arc, Weak};
use std::thread::{self, ThreadId};
use std::time::Duration;

use abreast_hal::{Aspect, DeviceInfo, DeviceKind, Error, Result};
use abreast_kernels::{
    Command, Dialect, Driver, Engine, Method, Operation, Placement, Planner, Problem, Program, Source, Target, Task,
    Template,
};
use parking_lot::{Mutex, RwLock};

use crate::target::large_gpu;

/// The usual method at any size.
pub const GENERAL: Method = kernel(0);
/// The usual method from [`MANY_ROWS`] on.
pub const WIDE: Method = kernel(1);
/// The fastest when it is timed alone, but slow after another kernel.
pub const BEST_ALONE: Method = kernel(2);
/// The fastest in a model, for an even number of rows. It can't run an odd number.
pub const EVEN_ROWS: Method = kernel(3);
/// The fastest of all from [`MANY_ROWS`] on.
pub const TALL: Method = kernel(4);
/// The fastest of all, if the machine has the library.
pub const LIBRARY: Method = Method { engine: Engine::Library(0), parameters: [0; 4] };

/// The portable product with tiles of so many rows. It is slow, unless the log names that number as the fastest.
pub const fn portable(rows: u8) -> Method {
    Method { engine: Engine::Portable, parameters: [rows, 0, 0, 0] }
}

pub const MANY_ROWS: usize = 1000;

const fn kernel(number: u8) -> Method {
    Method { engine: Engine::Kernel(number), parameters: [0; 4] }
}

fn microseconds(method: Method, rows: usize, follows_another_kernel: bool) -> u64 {
    match method {
        LIBRARY => 2,
        TALL if rows >= MANY_ROWS => 5,
        BEST_ALONE if !follows_another_kernel => 10,
        EVEN_ROWS => 11,
        BEST_ALONE => 14,
        _ => 30,
    }
}

#[derive(Default)]
pub struct Log {
    /// The thread on which each of the driver's own kernels was compiled.
    pub compilations: Mutex<Vec<ThreadId>>,
    /// The method of the latest product that ran on the application's memory.
    pub latest_method: Mutex<Option<Method>>,
    /// The submissions that used the application's memory, and those that used the tuner's.
    pub requests: AtomicUsize,
    pub timings: AtomicUsize,
    pub scratch: Mutex<Vec<Weak<()>>>,
    /// A compilation waits while this is locked for writing.
    pub compiler_gate: RwLock<()>,
    pub has_reached_gate: AtomicBool,
    pub has_library: AtomicBool,
    pub is_short_of_memory: AtomicBool,
    pub declines_products: AtomicBool,
    pub overlaps_launches: AtomicBool,
    pub fastest_portable: Mutex<Option<Method>>,
}

pub struct StandIn {
    info: DeviceInfo,
    target: Target,
    log: Arc<Log>,
}

impl StandIn {
    pub fn new(log: &Arc<Log>) -> Self {
        let target = Target { max_binding_bytes: 128 << 20, f64: false, ..large_gpu(Dialect::Cuda) };
        let mut info = DeviceInfo::new("stand-in", DeviceKind::Gpu);
        info.aspects.insert(Aspect::Timers);
        Self { info, target, log: log.clone() }
    }
}

pub struct Product {
    rows: usize,
}

impl Operation for Product {
    fn problem(&self) -> Problem {
        Problem::new("product").sizes([(self.rows, 64)]).work([self.rows, 1 << 20])
    }

    fn usual_methods(&self) -> Vec<Method> {
        if self.rows >= MANY_ROWS { vec![WIDE, GENERAL] } else { vec![GENERAL] }
    }

    fn candidates(&self) -> Vec<Method> {
        let all = [GENERAL, WIDE, BEST_ALONE, EVEN_ROWS, TALL, LIBRARY];
        all.into_iter().filter(|&method| self.program(method).is_some()).collect()
    }

    fn program(&self, method: Method) -> Option<Program> {
        static PRODUCT: Template = Template { name: "product", text: |macros| macros.to_owned() };
        let number = if let Engine::Kernel(number) = method.engine { usize::from(number) } else { 99 };
        (method != EVEN_ROWS || self.rows.is_multiple_of(2)).then(|| Program::new(&PRODUCT).define("METHOD", number))
    }
}

impl Driver for StandIn {
    /// Only the tuner's memory holds anything.
    type Memory = Option<Arc<()>>;
    /// Only a portable product says which method it is.
    type Kernel = Option<Method>;
    type Native = Product;
    type Stream = ();
    type Recording = Vec<Command<Self>>;
    type Event = Duration;

    fn info(&self) -> &DeviceInfo {
        &self.info
    }

    fn target(&self) -> &Target {
        &self.target
    }

    fn memory_free(&self) -> Option<u64> {
        Some(if self.log.is_short_of_memory.load(Ordering::Relaxed) { 1 << 20 } else { 1 << 40 })
    }

    fn allocate(&self, _: usize, placement: Placement) -> Result<Self::Memory> {
        let memory = (placement == Placement::Scratch).then(Arc::default);
        self.log.scratch.lock().extend(memory.as_ref().map(Arc::downgrade));
        Ok(memory)
    }

    fn write(&self, _: &Self::Memory, _: usize, _: &[u8]) -> Result<()> {
        Ok(())
    }

    fn read(&self, _: &Self::Memory, _: usize, _: &mut [u8]) -> Result<()> {
        Ok(())
    }

    fn compile(&self, source: &Source) -> Result<(Self::Kernel, Vec<u8>)> {
        Ok((self.load(source, &[])?, vec![1]))
    }

    fn compile_program(&self, _: &Source) -> Result<Vec<u8>> {
        self.log.has_reached_gate.store(true, Ordering::Relaxed);
        let _passing = self.log.compiler_gate.read();
        self.log.compilations.lock().push(thread::current().id());
        Ok(vec![1])
    }

    fn load(&self, source: &Source, _: &[u8]) -> Result<Self::Kernel> {
        Ok(source.text.lines().find_map(|line| line.strip_prefix("#define TILE_M ")?.parse().ok()).map(portable))
    }

    fn stream(&self) -> Result<()> {
        Ok(())
    }

    fn record(&self, (): &(), commands: Vec<Command<Self>>) -> Result<Self::Recording> {
        let calls_library = |command: &_| matches!(command, Command::Native { choice, .. } if choice.method == LIBRARY);
        if commands.iter().any(calls_library) && !self.log.has_library.load(Ordering::Relaxed) {
            return Err(Error::Unavailable("there is no library".into()));
        }
        Ok(commands)
    }

    fn submit(&self, (): &(), commands: &mut Self::Recording) -> Result<Duration> {
        Ok(self.time(&(), commands)?.into_iter().sum())
    }

    fn wait(&self, _: &Duration, _: Option<Duration>) -> Result<bool> {
        Ok(true)
    }

    fn elapsed(&self, event: &Duration) -> Option<Duration> {
        Some(*event)
    }

    fn time(&self, (): &(), commands: &[Command<Self>]) -> Result<Vec<Duration>> {
        let (mut times, mut follows_another_kernel) = (Vec::new(), false);
        for command in commands {
            let (method, time, bindings) = match command {
                Command::Native { op, choice, bindings } => {
                    (choice.method, microseconds(choice.method, op.rows, follows_another_kernel), bindings)
                }
                Command::Launch { kernel, bindings, .. } if kernel.is_some() => {
                    (kernel.unwrap(), if *self.log.fastest_portable.lock() == **kernel { 1 } else { 50 }, bindings)
                }
                _ => {
                    follows_another_kernel = true;
                    times.push(Duration::ZERO);
                    continue;
                }
            };
            times.push(Duration::from_micros(time));
            if bindings.iter().any(|binding| binding.writes && binding.region.memory.is_some()) {
                self.log.timings.fetch_add(1, Ordering::Relaxed);
            } else {
                self.log.requests.fetch_add(1, Ordering::Relaxed);
                *self.log.latest_method.lock() = Some(method);
            }
        }
        Ok(times)
    }

    fn overlaps_launches(&self) -> bool {
        self.log.overlaps_launches.load(Ordering::Relaxed)
    }

    fn take(&self, task: &Task, planner: &mut Planner<'_, Self>) -> Result<bool> {
        let (Task::MatMul(task), false) = (task, self.log.declines_products.load(Ordering::Relaxed)) else {
            return Ok(false);
        };
        let rows = task.a.shape[1];
        planner.native(
            "product",
            move |instance| Product { rows: instance.size(rows) },
            &[&task.a, &task.b],
            &[&task.output],
        )?;
        Ok(true)
    }
}

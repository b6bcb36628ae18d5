//! A model on devices.

use abreast_hal::{DeviceId, StepTime};
use abreast_scheduler::{Options, Pin, Run, Scheduler};

use crate::{Config, Device, Machine, Model, Report, Result, Tensor, Value};

/// A model on a set of devices. Any number of threads may run it at once.
///
/// The first run with each set of input shapes places and compiles the model for them. Weights are
/// packed and uploaded once, for all shapes.
pub struct Session {
    model: Model,
    scheduler: Scheduler,
}

impl Session {
    /// A session on the machine's accelerators, with the CPU as the last resort.
    pub fn new(model: &Model) -> Result<Self> {
        Self::with_config(model, &Config::default())
    }

    /// A session with these settings.
    pub fn with_config(model: &Model, config: &Config) -> Result<Self> {
        Self::on_machine(model, config, &Machine::new(config))
    }

    /// Like [`with_config`](Self::with_config), on devices that other sessions may share: they
    /// then have one thread pool, and one copy of each kernel and of a model's weights.
    pub fn on_machine(model: &Model, config: &Config, machine: &Machine) -> Result<Self> {
        let host = machine.host()?;
        let mut devices = machine.select_all(&config.devices)?;
        if devices.is_empty() {
            devices = machine.accelerators();
        }
        if devices.is_empty() {
            devices.push(host.clone());
        }
        let mut options = Options::new(devices, host);
        for (nodes, selector) in &config.pins {
            options.pins.push(Pin { nodes: nodes.clone(), device: machine.select(selector)?.swap_remove(0) });
        }
        options.fallback = config.fallback;
        options.precision = config.precision;
        options.rewrites = config.rewrites.clone();
        Ok(Self { model: model.clone(), scheduler: Scheduler::new(model.program.clone(), options)? })
    }

    /// The model that it runs.
    pub fn model(&self) -> &Model {
        &self.model
    }

    /// Every device that it may use.
    pub fn devices(&self) -> &[Device] {
        self.scheduler.devices()
    }

    /// Runs the model on inputs given by name. They are checked before anything runs.
    pub fn run(&self, inputs: impl IntoIterator<Item = (impl AsRef<str>, impl Into<Value>)>) -> Result<Outputs> {
        Ok(Outputs { run: self.scheduler.run(self.model.arrange(inputs)?)?, model: self.model.clone() })
    }

    /// Places and compiles the model for inputs of these shapes, so that the first run need not.
    pub fn prepare(&self, inputs: impl IntoIterator<Item = (impl AsRef<str>, impl Into<Value>)>) -> Result<()> {
        Ok(self.scheduler.prepare(&self.model.arrange(inputs)?)?)
    }

    /// Where each node would run for such inputs, and why. The model is run only if shapes inside
    /// it depend on its data.
    pub fn plan(&self, inputs: impl IntoIterator<Item = (impl AsRef<str>, impl Into<Value>)>) -> Result<Report> {
        Ok(self.scheduler.plan(self.model.arrange(inputs)?)?)
    }

    /// Leaves these inputs on their devices, for timing runs without the copies.
    pub fn resident(
        &self,
        inputs: impl IntoIterator<Item = (impl AsRef<str>, impl Into<Value>)>,
    ) -> Result<Resident<'_>> {
        Ok(Resident(self.scheduler.resident(self.model.arrange(inputs)?)?))
    }

    /// Runs the model and times each kernel with its device's clock.
    pub fn profile(
        &self,
        inputs: impl IntoIterator<Item = (impl AsRef<str>, impl Into<Value>)>,
    ) -> Result<Vec<(DeviceId, StepTime)>> {
        Ok(self.scheduler.profile(self.model.arrange(inputs)?)?)
    }
}

/// A model whose inputs and outputs stay on their devices.
pub struct Resident<'a>(abreast_scheduler::Resident<'a>);

impl Resident<'_> {
    /// Runs it and waits.
    pub fn run(&mut self) -> Result<()> {
        Ok(self.0.run()?)
    }
}

/// What one run gave.
pub struct Outputs {
    model: Model,
    run: Run,
}

impl Outputs {
    /// The output with this name.
    pub fn value(&self, name: &str) -> Result<&Value> {
        Ok(&self.run.outputs[self.model.output_position(name)?])
    }

    /// The output with this name, which must be a tensor.
    pub fn tensor(&self, name: &str) -> Result<&Tensor> {
        Ok(self.value(name)?.tensor()?)
    }

    /// Every output, in the model's order.
    pub fn values(&self) -> &[Value] {
        &self.run.outputs
    }

    /// Every output with its name, in the model's order.
    pub fn iter(&self) -> impl Iterator<Item = (&str, &Value)> {
        self.model.outputs().iter().map(|port| port.name.as_str()).zip(self.values())
    }

    /// Where each node ran, and why.
    pub fn plan(&self) -> Report {
        self.run.report()
    }
}

impl std::fmt::Debug for Outputs {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_map().entries(self.iter()).finish()
    }
}

//! Trying drivers in other processes first, since a broken one can crash or hang whoever loads it.

use std::process::{Command, Stdio};
use std::sync::Arc;
use std::time::{Duration, Instant};
use std::{env, io, thread};

use abreast::hal::backend::{Accelerator, Backend, BackendOption, Settings};
use abreast::hal::{self, ExitGuard};
use abreast::{Config, Machine, Selector};

use crate::args::DeviceSetup;
use crate::console::note;
use crate::failure::Result;

/// A machine with eight GPUs that have gone to sleep takes some seconds to start them.
const PATIENCE: Duration = Duration::from_secs(20);

/// Takes out of `config` each back end whose driver is broken: of them all, or only the one named.
pub fn set_broken_drivers_aside(config: &mut Config, only: Option<&str>) {
    let is_given = |name: &str| config.backends.iter().any(|given| given.name() == name);
    let mut backends = Machine::new(config).backends();
    backends.retain(|backend| backend.name() != "cpu" && !is_given(backend.name()));
    backends.retain(|backend| only.is_none_or(|name| name == backend.name()));
    let verdict = |backend: &Arc<dyn Backend>| {
        // If no process can be started, the driver may still be sound.
        let fault = fault_of(backend.name(), config).ok()??;
        note(&format!("warning: the {} driver {fault}, so it is left out", backend.name()));
        Some(Arc::new(Broken { backend: backend.clone(), fault }) as Arc<dyn Backend>)
    };
    let broken: Vec<_> = thread::scope(|scope| {
        let spawn = |backend| thread::Builder::new().spawn_scoped(scope, move || verdict(backend)).ok();
        let probes: Vec<_> = backends.iter().filter_map(spawn).collect();
        probes.into_iter().filter_map(|probe| probe.join().ok()?).collect()
    });
    config.backends.extend(broken);
}

/// What the other process does.
pub fn load_driver(backend: &Selector, setup: DeviceSetup) -> Result<()> {
    let mut config = Config::default();
    setup.apply_to(&mut config)?;
    // An error is a fine answer, which the first process will get for itself.
    let _ = Machine::new(&config).select(backend);
    Ok(())
}

fn fault_of(backend: &str, config: &Config) -> io::Result<Option<String>> {
    let mut command = Command::new(env::current_exe()?);
    command.args(["probe", backend]).stdin(Stdio::null()).stdout(Stdio::null()).stderr(Stdio::null());
    let own_options = config.options.iter().filter(|(name, _)| name.split('.').next() == Some(backend));
    command.args(own_options.map(|(name, value)| format!("--option={name}={value}")));
    let spawn = || command.spawn().map(|child| Arc::new(parking_lot::Mutex::new(child)));
    let (child, _guard) = ExitGuard::around(spawn, |child| {
        let child = child.clone();
        move || _ = child.lock().kill()
    })?;
    let started = Instant::now();
    while started.elapsed() < PATIENCE {
        if let Some(status) = child.lock().try_wait()? {
            return Ok((!status.success()).then(|| format!("crashed as it was loaded, with {status}")));
        }
        thread::sleep((started.elapsed() / 16).max(Duration::from_micros(500)));
    }
    // One that is stuck in the kernel would never be reaped.
    child.lock().kill()?;
    Ok(Some(format!("did not answer within {} s", PATIENCE.as_secs())))
}

struct Broken {
    backend: Arc<dyn Backend>,
    fault: String,
}

impl Backend for Broken {
    fn name(&self) -> &str {
        self.backend.name()
    }

    fn options(&self) -> Vec<BackendOption> {
        self.backend.options()
    }

    fn devices(&self, _: &Settings) -> hal::Result<Vec<Arc<dyn Accelerator>>> {
        Err(hal::Error::Unavailable(format!("its driver {}; reinstall or remove that driver", self.fault)))
    }
}

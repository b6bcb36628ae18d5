//! Running child processes: a few at a time, each for a limited time, and with nothing left of them afterwards.

use std::fs::File;
use std::io::{self, Read, Seek, SeekFrom};
use std::path::Path;
use std::process::{Child, Command, ExitStatus, Stdio};
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::{Duration, Instant};

use abreast_hal::ExitGuard;
use parking_lot::{Condvar, Mutex};

/// How much of the end of a task's output is kept.
const LOG_BYTES: u64 = 4096;
const LONGEST_NAP: Duration = Duration::from_millis(50);

pub struct Pool {
    free_places: Mutex<usize>,
    freed: Condvar,
    next_task: AtomicU64,
    timeout: Duration,
}

/// A task that ended by itself.
pub struct Finished {
    task: u64,
    pub status: ExitStatus,
    pub log: String,
}

impl Finished {
    pub fn complaint(&self, problem: &str) -> String {
        format!("atc (task {}) {problem}, with {}: {}", self.task, self.status, self.log)
    }
}

impl Pool {
    pub fn new(places: usize, timeout: Duration) -> Self {
        Self { free_places: Mutex::new(places), freed: Condvar::new(), next_task: AtomicU64::new(1), timeout }
    }

    /// Waits for a place, and then for the command, whose output goes to a file in `folder`.
    pub fn run(&self, command: Command, folder: &Path) -> Result<Finished, String> {
        let task = self.next_task.fetch_add(1, Ordering::Relaxed);
        let _place = self.take_place();
        tracing::debug!("task {task}: {command:?}");
        match self.supervise(command, folder) {
            Ok((Some(status), log)) => Ok(Finished { task, status, log }),
            Ok((None, log)) => {
                Err(format!("atc (task {task}) was killed after ascend.compile_timeout, {:?}: {log}", self.timeout))
            }
            Err(cause) => Err(format!("atc (task {task}) could not be run: {cause}")),
        }
    }

    fn take_place(&self) -> Place<'_> {
        let mut free = self.free_places.lock();
        self.freed.wait_while(&mut free, |free| *free == 0);
        *free -= 1;
        Place(self)
    }

    /// Gives no status if the time ran out.
    fn supervise(&self, mut command: Command, folder: &Path) -> io::Result<(Option<ExitStatus>, String)> {
        // A pipe would stay open for as long as any of its descendants lived.
        let output = tempfile::tempfile_in(folder)?;
        command.stdin(Stdio::null()).stdout(output.try_clone()?).stderr(output.try_clone()?);
        let ((mut child, guard), start) = (ExitGuard::around(|| group::spawn(command), group::killer)?, Instant::now());
        let in_time = loop {
            match group::has_ended(&mut child) {
                Ok(false) if start.elapsed() < self.timeout => {
                    std::thread::sleep((start.elapsed() / 8).clamp(Duration::from_micros(500), LONGEST_NAP));
                }
                outcome => break outcome,
            }
        };
        group::kill(&mut child);
        drop(guard);
        let status = child.wait()?;
        Ok((in_time?.then_some(status), tail(output)?))
    }
}

struct Place<'a>(&'a Pool);

impl Drop for Place<'_> {
    fn drop(&mut self) {
        *self.0.free_places.lock() += 1;
        self.0.freed.notify_one();
    }
}

/// The end of a log, with nothing in it that would drive a terminal.
fn tail(mut log: File) -> io::Result<String> {
    let mut bytes = Vec::new();
    log.seek(SeekFrom::Start(log.metadata()?.len().saturating_sub(LOG_BYTES)))?;
    log.take(LOG_BYTES).read_to_end(&mut bytes)?;
    Ok(String::from_utf8_lossy(&bytes).trim().replace(|letter: char| letter.is_control() && letter != '\n', " "))
}

/// `atc` starts workers of its own, so it leads a process group, which is killed whole.
#[cfg(unix)]
#[allow(unsafe_code)]
mod group {
    use std::os::unix::process::CommandExt;

    use super::{Child, Command, io};

    pub fn spawn(mut command: Command) -> io::Result<Child> {
        command.process_group(0).spawn()
    }

    /// It leaves the child unreaped, so that no other process can take the group's number before the kill.
    pub fn has_ended(child: &mut Child) -> io::Result<bool> {
        // SAFETY: zeros are a valid `siginfo_t`, and the call writes nothing else.
        unsafe {
            let mut info: libc::siginfo_t = std::mem::zeroed();
            match libc::waitid(libc::P_PID, child.id() as _, &mut info, libc::WEXITED | libc::WNOHANG | libc::WNOWAIT) {
                0 => Ok(info.si_signo != 0),
                _ => Err(io::Error::last_os_error()),
            }
        }
    }

    pub fn kill(child: &mut Child) {
        killer(child)();
    }

    /// Ctrl-C doesn't reach another group. What this gives must be called before the child is reaped.
    pub fn killer(child: &Child) -> impl FnOnce() + use<> {
        let group = child.id() as libc::pid_t;
        // SAFETY: it touches no memory, and the group is the child's own.
        move || _ = unsafe { libc::killpg(group, libc::SIGKILL) }
    }
}

#[cfg(not(unix))]
mod group {
    use super::{Child, Command, io};

    pub fn spawn(mut command: Command) -> io::Result<Child> {
        command.spawn()
    }

    pub fn has_ended(child: &mut Child) -> io::Result<bool> {
        Ok(child.try_wait()?.is_some())
    }

    pub fn kill(child: &mut Child) {
        // It may have ended already.
        let _ = child.kill();
    }

    /// Ctrl-C reaches every process of the console by itself.
    pub fn killer(_: &Child) -> impl FnOnce() + use<> {
        || ()
    }
}

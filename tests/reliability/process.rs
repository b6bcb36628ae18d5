//! Running the command within limits.

use std::io;
use std::process::{Child, Command, ExitStatus, Stdio};
use std::time::{Duration, Instant};

use crate::Verdict;
use crate::support::Folder;

/// The processor's time is what is limited, since tests share the machine. This only catches a deadlock.
const WALL_TIME: Duration = Duration::from_secs(120);

/// The command with these arguments, split at spaces, in `folder` and with its caches there.
pub fn abreast(folder: &Folder, arguments: &str) -> Command {
    let mut command = Command::new(env!("CARGO_BIN_EXE_abreast"));
    command.args(arguments.split(' '));
    inside(folder, command)
}

fn inside(folder: &Folder, mut command: Command) -> Command {
    command.current_dir(folder.path("")).env("XDG_CACHE_HOME", folder.path("cache"));
    command.stdin(Stdio::null()).stdout(Stdio::null());
    command
}

/// Runs it on one thread with 2 GiB and 10 s, and gives its exit code and its messages.
/// A panic, a signal or running out of either is a failure.
pub fn capped(folder: &Folder, arguments: &str) -> Verdict<(i32, String)> {
    let mut shell = Command::new("sh");
    shell.args(["-c", r#"ulimit -v 2097152 && ulimit -t 10 && exec "$@""#, "sh", env!("CARGO_BIN_EXE_abreast")]);
    shell.args(arguments.split(' ')).args(["--device", "cpu", "--threads", "1"]);
    let log = std::fs::File::create(folder.path("messages"))?;
    let status = wait(&mut inside(folder, shell).env("RUST_BACKTRACE", "0").stderr(log).spawn()?)?;
    let messages = String::from_utf8_lossy(&folder.read("messages")).into_owned();
    match status.code() {
        Some(code @ 0..=2) => Ok((code, messages)),
        _ => Err(format!("{status}: {messages:.400}").into()),
    }
}

pub fn wait(child: &mut Child) -> io::Result<ExitStatus> {
    let started = Instant::now();
    while child.try_wait()?.is_none() {
        if started.elapsed() > WALL_TIME {
            child.kill()?;
        }
        std::thread::sleep((started.elapsed() / 8).clamp(Duration::from_micros(300), Duration::from_millis(50)));
    }
    child.wait()
}

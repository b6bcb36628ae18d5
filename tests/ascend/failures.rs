//! A compiler that misbehaves, and a library that fails.

use std::path::Path;
use std::process::Command;
use std::time::{Duration, Instant};
use std::{env, fs};

use abreast::hal::{self, MemoryKind};
use abreast::{Model, Session};
use libtest_mimic::Trial;

use crate::Outcome;
use crate::toolkit::{Sample, Toolkit};

/// What `atc` is told to do, and what the plan must then say.
const COMPILER_FAULTS: [(&str, &str); 5] = [
    ("fails", "E10001: the stand-in was told to fail"),
    ("crashes", "SIGKILL"),
    ("hangs", "was killed after ascend.compile_timeout"),
    ("garbage", "this is no offline model"),
    ("silent", "wrote no model"),
];

/// Which call fails with which code, and what the error must then say.
const LIBRARY_FAULTS: [(&str, &str); 15] = [
    ("aclInit#1=500000", "aclInit failed: error 500000 EZ9999"),
    ("aclrtGetDeviceCount#1=507899", "is the Ascend driver installed?"),
    ("aclrtCreateContext#1=507033", "aclrtCreateContext"),
    ("aclmdlLoadFromFile#1=245000", "out of memory"),
    ("aclmdlGetDesc#1=100011", "aclmdlGetDesc"),
    ("aclrtMalloc#3=207001", "out of memory"),
    ("aclrtMallocHost#1=207001", "out of memory"),
    ("aclrtMemcpy#1=507899", "aclrtMemcpy"),
    ("aclrtCreateStream#1=207008", "aclrtCreateStream"),
    ("aclCreateDataBuffer#2=1", "aclCreateDataBuffer"),
    ("aclmdlAddDatasetBuffer#2=200000", "aclmdlAddDatasetBuffer"),
    ("aclmdlExecuteAsync#1=507011", "aclmdlExecuteAsync"),
    ("aclrtCreateEvent#2=207007", "aclrtCreateEvent"),
    ("aclrtRecordEvent#3=107000", "aclrtRecordEvent"),
    ("run#1=507015", "device was lost"),
];

/// The second of several runs that are queued together fails.
const QUEUED_FAULT: &str = "run#2=507015";

const FAULT: &str = "TEST_ASCEND_FAIL";

pub fn trials() -> Vec<Trial> {
    let compiler = |(fault, said)| Trial::test(format!("failures::atc::{fault}"), move || falls_back(fault, said));
    let library = |fault| Trial::test(format!("failures::library::{fault}"), move || in_a_new_process(fault));
    let interruption = Trial::test("failures::ctrl_c", ctrl_c_ends_the_compiler);
    let library_faults = LIBRARY_FAULTS.map(|(fault, _)| fault).into_iter().chain([QUEUED_FAULT]);
    COMPILER_FAULTS.map(compiler).into_iter().chain(library_faults.map(library)).chain([interruption]).collect()
}

/// The only test of a process in which the library is told to fail.
pub fn trial_of_this_process() -> Option<Trial> {
    let chosen = env::var(FAULT).ok()?;
    if chosen == QUEUED_FAULT {
        return Some(Trial::test(chosen, a_failed_run_reaches_its_own_fence));
    }
    let (fault, said) = LIBRARY_FAULTS.into_iter().find(|(fault, _)| *fault == chosen)?;
    Some(Trial::test(fault, move || is_an_error(said)))
}

fn falls_back(fault: &str, said: &str) -> Outcome {
    let seconds = if fault == "hangs" { "2" } else { "50" };
    let (toolkit, sample) = (Toolkit::new(fault, &[("compile_timeout", seconds)])?, Sample::new(3)?);
    let session = Session::with_config(&Model::from_graph(&sample.graph, &["x"], &["y"])?, &toolkit.config()?)?;
    let outputs = session.run([("x", sample.inputs[0].clone())])?;
    assert_eq!(outputs.tensor("y")?, &sample.graph.evaluate(&sample.inputs)?[0]);
    for node in outputs.plan().nodes {
        assert!(node.device.backend == "cpu" && node.declined.values().any(|why| why.contains(said)), "{node:?}");
    }

    assert_nothing_is_left(&toolkit)?;

    // Nothing of the failure is remembered.
    fs::write(toolkit.path("fault"), "")?;
    Ok(sample.check(&toolkit.open()?)?)
}

fn ctrl_c_ends_the_compiler() -> Outcome {
    let toolkit = Toolkit::new("hangs", &[])?;
    let mut command = Command::new(env!("CARGO_BIN_EXE_abreast"));
    command.args(["run", concat!(env!("CARGO_MANIFEST_DIR"), "/configs/quickstart.yaml"), "--device", "ascend"]);
    command.args(toolkit.config()?.options.iter().map(|(name, value)| format!("--option={name}={value}")));
    let mut child = command.arg("--cache-dir").arg(toolkit.path("cache")).spawn()?;
    while toolkit.runs()?.1 == 0 || toolkit.logged("process ")?.len() <= toolkit.logged("start ")?.len() {
        assert!(child.try_wait()?.is_none(), "it ended before it compiled anything");
        std::thread::sleep(Duration::from_millis(10));
    }
    assert!(Command::new("sh").args(["-c", "kill -INT $0", &child.id().to_string()]).status()?.success());
    assert!(!child.wait()?.success());
    assert_nothing_is_left(&toolkit)
}

fn assert_nothing_is_left(toolkit: &Toolkit) -> Outcome {
    let (runs, processes) = (toolkit.logged("start ")?, toolkit.logged("process ")?);
    assert!(!runs.is_empty() && processes.len() > runs.len());
    for run in runs {
        assert!(run.split_once(" --").is_some_and(|(folder, _)| !Path::new(folder).exists()), "{run}");
    }
    // A signal takes a moment. A worker whose parent has gone may then wait for `init` as a zombie.
    let is_alive = |id: &String| fs::read_to_string(format!("/proc/{id}/stat")).is_ok_and(|stat| !stat.contains(") Z"));
    let deadline = Instant::now() + Duration::from_secs(10);
    while processes.iter().any(is_alive) {
        assert!(Instant::now() < deadline, "one of {processes:?} is still running");
        std::thread::sleep(Duration::from_millis(10));
    }
    Ok(())
}

/// The library reads its variable once. Whatever the process leaves in its temporary folder is litter.
fn in_a_new_process(fault: &str) -> Outcome {
    let temporary = tempfile::tempdir()?;
    let output = Command::new(env::current_exe()?).env(FAULT, fault).env("TMPDIR", temporary.path()).output()?;
    let report = String::from_utf8_lossy(&[output.stdout, output.stderr].concat()).into_owned();
    assert!(output.status.success() && report.contains("1 passed"), "{report}");
    assert_eq!(fs::read_dir(temporary.path())?.count(), 0);
    Ok(())
}

/// The stand-in aborts if anything has leaked when the context goes, or is freed while a stream still needs it.
fn is_an_error(said: &str) -> Outcome {
    let toolkit = Toolkit::new("", &[])?;
    let attempt = || -> Outcome { Ok(Sample::new(3)?.check(&toolkit.open()?)?) };
    let error = attempt().unwrap_err();
    assert!(error.message().is_some_and(|message| message.contains(said)), "{error:?}");
    if said.starts_with("aclInit") { Ok(()) } else { attempt() }
}

/// The library tells of the failure once, to whichever fence is waited for first.
fn a_failed_run_reaches_its_own_fence() -> Outcome {
    let (toolkit, sample) = (Toolkit::new("", &[])?, Sample::new(3)?);
    let device = toolkit.open()?;
    let executable = device.compile(&sample.graph)?;
    let inputs = vec![device.upload(&sample.inputs[0])?];
    let outputs = vec![device.allocate(executable.outputs()[0].bytes(), MemoryKind::Device)?];
    let list = device.queue()?.record(vec![hal::Command::Execute { executable, inputs, outputs }])?;
    list.submit(&[])?.wait()?;

    let (failed, later) = (list.submit(&[])?, list.submit(&[])?);
    assert!(matches!(later.wait_for(Duration::from_secs(60)), Err(hal::Error::DeviceLost(_))));
    assert!(matches!(failed.wait(), Err(hal::Error::DeviceLost(_))));
    Ok(sample.check(&device)?)
}

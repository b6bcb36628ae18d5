//! Where a sub-device's threads run, as Linux reports it.
#![cfg(target_os = "linux")]

use std::collections::BTreeSet;
use std::fs;
use std::num::NonZeroUsize;
use std::path::Path;

use abreast_cpu::CpuBackend;
use abreast_graph::ops::Unary;
use abreast_graph::{Builder, DataType, Tensor, TensorType};
use abreast_hal::backend::Settings;
use abreast_hal::{Command, CommandList, Device, Result, Split};

/// The cores in a list such as `0-2,5`.
fn cores_in(list: &str) -> BTreeSet<usize> {
    let range = |range: &str| {
        let (first, last) = range.split_once('-').unwrap_or((range, range));
        first.parse().unwrap()..=last.parse().unwrap()
    };
    list.trim().split(',').flat_map(range).collect()
}

fn cores_of_thread(folder: &Path) -> BTreeSet<usize> {
    let status = fs::read_to_string(folder.join("status")).unwrap();
    cores_in(status.lines().find_map(|line| line.strip_prefix("Cpus_allowed_list:")).unwrap())
}

/// The cores of each thread that the back end has started.
fn cores_of_our_threads() -> Vec<BTreeSet<usize>> {
    let threads = fs::read_dir("/proc/self/task").unwrap().map(|entry| entry.unwrap().path());
    let ours = threads.filter(|folder| fs::read_to_string(folder.join("comm")).unwrap().starts_with("abreast-cpu"));
    ours.map(|folder| cores_of_thread(&folder)).collect()
}

fn work_for_every_thread(device: &Device) -> Result<CommandList> {
    let x = Tensor::vector(vec![1f32; 1 << 20]);
    let mut builder = Builder::new();
    let input = builder.input(TensorType::new(DataType::F32, x.shape()))?;
    let output = builder.add(Unary::Exp, &[input])?;
    let executable = device.compile(&builder.finish(&[output])?)?;
    let command = Command::Execute { executable, inputs: vec![device.upload(&x)?], outputs: vec![device.upload(&x)?] };
    device.queue()?.record(vec![command])
}

#[test]
fn threads_stay_on_their_sub_devices_cores() -> Result<()> {
    let own_cores = || cores_of_thread(Path::new("/proc/thread-self"));
    let all = own_cores();
    let mut settings = Settings::default();
    settings.threads = NonZeroUsize::new(4);
    let halves = Device::list(&CpuBackend::default(), &settings)?[0].split(&Split::Equally(2))?;
    let [first, second] = [0, 1].map(|half| cores_in(&halves[half].info().details["cores"]));
    assert_eq!(&first | &second, all);
    assert!(all.len() == 1 || first.is_disjoint(&second));

    let list = work_for_every_thread(&halves[1])?;
    list.run()?;
    assert_eq!(own_cores(), all, "the caller's thread stayed bound");
    list.submit(&[])?.wait()?;
    // The worker and the queue's thread. The former has its name once it has first run.
    while cores_of_our_threads().len() < 2 {
        list.run()?;
    }
    assert_eq!(cores_of_our_threads(), [second.clone(), second]);
    Ok(())
}

//! Mutated models give a result or a message, and never a panic, a signal or a hang.

use std::fs;
use std::path::Path;

use fastrand::Rng;
use libtest_mimic::Trial;

use crate::mutate::mutate;
use crate::support::Folder;
use crate::{Verdict, hostile, is_full, process};

const SHARES: u64 = 2;

pub fn trials() -> Vec<Trial> {
    let each = if is_full() { 10_000 } else { 600 } / SHARES;
    let trial = |share: u64| {
        let check = move || survives(&hostile("seeds").unwrap_or_default(), share * each..(share + 1) * each);
        Trial::test(format!("mutants::share_{share}"), check).with_ignored_flag(hostile("seeds").is_none())
    };
    (0..SHARES).map(trial).collect()
}

fn survives(seeds: &Path, numbers: std::ops::Range<u64>) -> Verdict {
    let mut paths = fs::read_dir(seeds)?.map(|entry| Ok(entry?.path())).collect::<Verdict<Vec<_>>>()?;
    paths.sort();
    let (folder, total, mut ran, mut failures) = (Folder::new(), numbers.end - numbers.start, 0, String::new());
    for number in numbers {
        let mut random = Rng::with_seed(number);
        let [original, donor] = [(); 2].map(|()| &paths[random.usize(..paths.len())]);
        let mut model = mutate(&fs::read(original)?, &fs::read(donor)?, &mut random).unwrap_or_default();
        if random.u8(..10) == 0 && !model.is_empty() {
            let position = random.usize(..model.len());
            model[position] = random.u8(..);
        }
        match process::capped(folder.write("mutant.onnx", &model), "plan mutant.onnx --html plan.html") {
            Ok((code, _)) => ran += u64::from(code == 0),
            Err(failure) => {
                let kept = Path::new(env!("CARGO_TARGET_TMPDIR")).join(format!("mutant-{number}.onnx"));
                fs::write(&kept, model)?;
                let (kept, original) = (kept.display(), original.file_name().unwrap_or_default().display());
                failures += &format!("\n{kept}, from {original}: {}", failure.message().unwrap_or_default());
            }
        }
    }
    println!("{ran} of {total} mutants ran");
    assert!((total / 5..total * 4 / 5).contains(&ran), "the mutants no longer try both outcomes");
    if failures.is_empty() { Ok(()) } else { Err(failures.into()) }
}

//! Which plugins are loaded. A plugin is a program, so only the command line can ask for one to run.

use std::collections::HashSet;
use std::path::{Path, PathBuf};

use abreast::Config;

use crate::console::note;
use crate::failure::{Result, refuse};

/// Adds each plugin's back end, once however often its file is named.
pub fn load(paths: &[PathBuf], config: &mut Config) -> Result<()> {
    let mut seen = HashSet::new();
    for path in paths.iter().filter(|&path| seen.insert(real(path))) {
        *config = config.clone().plugin(path)?;
    }
    Ok(())
}

/// Those of the command line, which take the place of a run file's unless the user has allowed its too.
pub fn chosen(given: Vec<PathBuf>, listed: Vec<PathBuf>, are_allowed: bool, run_file: &Path) -> Result<Vec<PathBuf>> {
    let listed: Vec<_> = listed.iter().map(|path| run_file.with_file_name("").join(path)).collect();
    if are_allowed {
        return Ok([given, listed].concat());
    }
    let is_given = |path: &&PathBuf| given.iter().any(|given| real(given) == real(path));
    let names = Vec::from_iter(listed.iter().filter(|path| !is_given(path)).map(|path| format!("{path:?}"))).join(", ");
    if !names.is_empty() {
        let advice = "A plugin runs as any program does: if you trust it, add --allow-plugins";
        if given.is_empty() {
            refuse!("{} asks to load {names}. {advice}", run_file.display());
        }
        note(&format!("note: not loading {names}, which {} lists. {advice}", run_file.display()));
    }
    Ok(given)
}

fn real(path: &Path) -> PathBuf {
    path.canonicalize().unwrap_or_else(|_| path.into())
}

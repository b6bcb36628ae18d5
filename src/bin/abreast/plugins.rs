//! Which plugins are loaded. A plugin is a program, so only the command line can ask for one to run.

use std::collections::HashSet;
use std::path::{Path, PathBuf};

use abreast::Config;

use crate::failure::{Result, refuse};

/// Adds each plugin's back end, once however often its file is named.
pub fn load(paths: &[PathBuf], config: &mut Config) -> Result<()> {
    let mut seen = HashSet::new();
    for path in paths.iter().filter(|&path| seen.insert(path.canonicalize().unwrap_or_else(|_| path.clone()))) {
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
    if given.is_empty() && !listed.is_empty() {
        let names = Vec::from_iter(listed.iter().map(|path| format!("{path:?}"))).join(", ");
        refuse!(
            "{} asks to load {names}. A plugin runs as any program does: if you trust it, add --allow-plugins",
            run_file.display()
        );
    }
    Ok(given)
}

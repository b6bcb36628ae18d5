//! The table in docs/operators.md is the one that the suite generates.

use std::fs;

use abreast_conformance::is_required;
use libtest_mimic::Trial;

use crate::{Bench, CASE_FOLDERS, ignored_if};

const PAGE: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/docs/operators.md");
const MARKER: &str = "<!-- The rest is generated: `ABREAST_REWRITE_DOCS=1 scripts/test` brings it up to date. -->\n\n";

pub fn trial(bench: &Bench) -> Trial {
    let (cpu, vulkan) = (bench.device("cpu"), bench.device("vulkan"));
    let (cases, lacks_vulkan) = (bench.data.clone().unwrap_or_default(), vulkan.is_none() && !is_required("vulkan"));
    let trial = bench.on("opencl", "operator_page_is_current", move |opencl| {
        let folders = CASE_FOLDERS.map(|folder| cases.join(folder));
        let table = abreast_conformance::support_table(
            &[cpu.ok_or("there is no CPU")?, opencl, vulkan.ok_or("there is no Vulkan device")?],
            &folders.each_ref().map(|path| &**path),
        )?;
        let page = fs::read_to_string(PAGE)?;
        let (introduction, current) = page.split_once(MARKER).ok_or("the page has lost its marker")?;
        if std::env::var_os("ABREAST_REWRITE_DOCS").is_some() {
            return Ok(fs::write(PAGE, [introduction, MARKER, &table].concat())?);
        }
        if current == table { Ok(()) } else { Err(format!("docs/operators.md is stale. {MARKER}").into()) }
    });
    ignored_if(bench.data.is_none() || lacks_vulkan, trial)
}

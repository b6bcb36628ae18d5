//! `abreast compile`.

use std::io::BufWriter;
use std::path::Path;

use abreast::io::extension;
use serde_json::json;

use crate::console::Console;
use crate::destinations::{Destination, Destinations};
use crate::failure::{Result, refuse};
use crate::job::{COMPILED_EXTENSION, Job};

pub fn save(job: &Job, output: &Path, console: &mut Console) -> Result<()> {
    if extension(output) != COMPILED_EXTENSION {
        refuse!("a compiled file's name ends in .{COMPILED_EXTENSION}, and {} doesn't", output.display());
    }
    let file = Destinations::new(job).file(&Destination::option("output", output.into()), &[COMPILED_EXTENSION])?;
    let inputs = job.inputs.ranges()?;
    file.write_with(|draft| job.session.compile([inputs.clone()], BufWriter::new(draft)))?;
    let greatest = inputs.iter().map(|(name, range)| (name, range.greatest()));
    let (plan, bytes) = (job.session.plan(greatest)?, output.metadata().map_or(0, |file| file.len()));
    if console.json {
        let statistics = super::plan::statistics(&plan, &job.session.statistics());
        console.document(
            &json!({"file": output.display().to_string(), "bytes": bytes, "plan": plan, "statistics": statistics}),
        );
        return Ok(());
    }
    console.line(format!("Wrote {} ({}).", output.display(), super::size(bytes)));
    super::plan::summarize("It runs", &plan, job.session.devices(), console);
    Ok(())
}

//! Standard output, kept for the command's own result.

use std::io::{self, Write};
use std::process::ExitCode;

use serde_json::json;

use crate::failure::{Failure, Result};

/// Collects a command's result, as text or as JSON, and writes it when the command ends.
pub struct Console {
    pub json: bool,
    out: Box<dyn Write>,
    text: String,
}

impl Console {
    pub fn new(json: bool) -> Self {
        Self { json, out: private_stdout().unwrap_or_else(|_| Box::new(io::stdout())), text: String::new() }
    }

    /// Adds a line to the text result.
    pub fn line(&mut self, line: impl AsRef<str>) {
        self.text.push_str(&printable(line.as_ref().trim_end()));
        self.text.push('\n');
    }

    /// Adds text that has nothing from a model or a file in it.
    pub fn verbatim(&mut self, text: &str) {
        self.text.push_str(text);
    }

    /// Adds rows to the text result, with their columns lined up.
    pub fn table<const N: usize>(&mut self, rows: impl IntoIterator<Item = [String; N]>) {
        let rows: Vec<[String; N]> = rows.into_iter().map(|row| row.map(|cell| printable(&cell))).collect();
        let widths: [usize; N] =
            std::array::from_fn(|column| rows.iter().map(|row| row[column].chars().count()).max().unwrap_or(0));
        for row in rows {
            self.line(
                row.iter()
                    .zip(widths)
                    .map(|(cell, width)| format!("{cell:width$}  ", width = width.min(80)))
                    .collect::<String>(),
            );
        }
    }

    /// Sets the JSON result.
    pub fn document(&mut self, document: &serde_json::Value) {
        self.text = format!("{document:#}\n");
    }

    pub fn finish(mut self, outcome: Result<()>) -> ExitCode {
        if let Err(failure) = &outcome
            && self.json
            && self.text.is_empty()
        {
            self.document(&json!({"error": failure.message()}));
        }
        let written = match self.out.write_all(self.text.as_bytes()).and_then(|()| self.out.flush()) {
            Err(cause) if cause.kind() != io::ErrorKind::BrokenPipe => {
                Err(Failure::Run(format!("cannot write the result: {cause}")))
            }
            _ => Ok(()),
        };
        let Err(failure) = outcome.and(written) else { return ExitCode::SUCCESS };
        note(&format!("error: {}", failure.message()));
        ExitCode::from(failure.exit_code())
    }
}

/// Tells the user something on standard error.
pub fn note(message: &str) {
    let lines: Vec<String> = message.lines().map(printable).collect();
    let _ = writeln!(io::stderr(), "{}", lines.join("\n"));
}

/// Names come from models, which must not be able to drive the terminal.
fn printable(text: &str) -> String {
    text.chars()
        .map(|letter| if letter.is_control() { letter.escape_default().to_string() } else { letter.into() })
        .collect()
}

/// Takes standard output for ourselves, and sends what drivers print there to standard error.
#[cfg(unix)]
fn private_stdout() -> io::Result<Box<dyn Write>> {
    use std::os::fd::AsFd;

    let own = io::stdout().as_fd().try_clone_to_owned()?;
    rustix::stdio::dup2_stdout(io::stderr())?;
    Ok(Box::new(std::fs::File::from(own)))
}

#[cfg(not(unix))]
fn private_stdout() -> io::Result<Box<dyn Write>> {
    Ok(Box::new(io::stdout()))
}

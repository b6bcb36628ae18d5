//! A run's outputs, in a few figures.

use std::path::Path;

use abreast::{Outputs, Tensor, Value};
use serde::Serialize;

use crate::console::Console;
use crate::failure::{Result, refuse};
use crate::files::read_text;
use crate::job::Job;
use crate::run_file::Display;

/// A tensor of up to this many elements is shown whole.
const SHOWN_ELEMENTS: usize = 10;

/// How many of the greatest values are listed when only labels are asked for.
const DEFAULT_TOP: usize = 5;

#[derive(Serialize)]
pub struct Summary {
    name: String,
    dtype: &'static str,
    shape: Vec<usize>,
    /// Of the elements that are not NaN.
    min: Option<f64>,
    max: Option<f64>,
    mean: Option<f64>,
    nans: usize,
    /// For each row, its greatest values.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    top: Vec<Vec<Ranked>>,
}

#[derive(Serialize)]
struct Ranked {
    index: usize,
    label: Option<String>,
    value: f64,
}

/// Each output once, with a sequence's items as `name[0]` and so on.
pub fn named_tensors(outputs: &Outputs) -> Vec<(String, &Tensor)> {
    let mut tensors: Vec<(String, &Tensor)> = Vec::new();
    for (name, value) in outputs.iter() {
        for (number, tensor) in value.tensors().iter().enumerate() {
            let name = if matches!(value, Value::Sequence(_)) { format!("{name}[{number}]") } else { name.into() };
            if tensors.iter().all(|(known, _)| *known != name) {
                tensors.push((name, tensor));
            }
        }
    }
    tensors
}

/// One for each of the tensors.
pub fn summaries(job: &Job, tensors: &[(String, &Tensor)]) -> Result<Vec<Summary>> {
    let display_of =
        |name: &str| job.displays.iter().find(|display| display.name == name).map(|display| &display.value);
    tensors.iter().map(|(name, tensor)| summarize(name, tensor, display_of(name))).collect()
}

impl Summary {
    /// The greatest value of the first row, with its label, if the output is ranked.
    pub fn winner(&self) -> Option<String> {
        let best = self.top.first()?.first()?;
        Some(format!("{} ({})", best.label(), number(best.value)))
    }
}

impl Ranked {
    fn label(&self) -> String {
        self.label.clone().unwrap_or_else(|| self.index.to_string())
    }
}

fn summarize(name: &str, tensor: &Tensor, display: Option<&Display>) -> Result<Summary> {
    let values = tensor.to_wide::<f64>()?;
    let numbers = || values.iter().copied().filter(|value| !value.is_nan());
    let count = numbers().count();
    let mut top = Vec::new();
    if let Some(display) = display {
        let width = tensor.shape().iter().rev().find(|&&extent| extent > 1).copied().unwrap_or(1);
        let labels = display.labels.as_deref().map(|path| read_labels(path, name, width)).transpose()?;
        for row in values.chunks(width) {
            let mut order: Vec<usize> = (0..width).filter(|&index| !row[index].is_nan()).collect();
            order.sort_by(|&a, &b| row[b].total_cmp(&row[a]));
            order.truncate(display.top.map_or(DEFAULT_TOP, usize::from));
            let ranked = |index: usize| Ranked {
                index,
                label: labels.as_ref().map(|labels| labels[index].clone()),
                value: row[index],
            };
            top.push(order.into_iter().map(ranked).collect());
        }
    }
    Ok(Summary {
        name: name.into(),
        dtype: tensor.dtype().name(),
        shape: tensor.shape().to_vec(),
        min: numbers().reduce(f64::min),
        max: numbers().reduce(f64::max),
        mean: (count > 0).then(|| numbers().sum::<f64>() / count as f64),
        nans: values.len() - count,
        top,
    })
}

fn read_labels(path: &Path, output: &str, count: usize) -> Result<Vec<String>> {
    let labels: Vec<String> = read_text(path, 64 << 20)?.trim_end().lines().map(|label| label.trim().into()).collect();
    if labels.len() != count {
        refuse!(
            "{} has {} lines, but output {output:?} needs {count} labels, one a line",
            path.display(),
            labels.len()
        );
    }
    Ok(labels)
}

pub fn print(summary: &Summary, tensor: &Tensor, console: &mut Console) -> Result<()> {
    let contents = match summary {
        _ if !summary.top.is_empty() => String::new(),
        _ if tensor.elements() <= SHOWN_ELEMENTS && !tensor.dtype().is_float() => {
            format!("{:?}", tensor.to_wide::<i128>()?)
        }
        _ if tensor.elements() <= SHOWN_ELEMENTS => {
            format!("[{}]", tensor.to_wide()?.into_iter().map(number).collect::<Vec<_>>().join(", "))
        }
        Summary { min: Some(min), max: Some(max), mean: Some(mean), nans, .. } => {
            let nans = if *nans > 0 { format!(", {nans} NaN") } else { String::new() };
            format!("min {}, mean {}, max {}{nans}", number(*min), number(*mean), number(*max))
        }
        _ => "all NaN".into(),
    };
    console.line(format!("{}: {}  {contents}", summary.name, tensor.ty()));
    for row in &summary.top {
        console.table(row.iter().map(|ranked| [String::new(), ranked.label(), number(ranked.value)]));
        console.line("");
    }
    Ok(())
}

fn number(value: f64) -> String {
    if value == 0.0 || (1e-3..1e6).contains(&value.abs()) { format!("{value:.4}") } else { format!("{value:.2e}") }
}

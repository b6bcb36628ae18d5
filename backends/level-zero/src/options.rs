//! What users may set.

use std::str::FromStr;

use abreast_hal::Result;
use abreast_hal::backend::{BackendOption, Settings};

#[derive(Clone)]
pub struct Options {
    pub compiler: CompilerOptions,
    pub driver_cache: bool,
    pub secure_compile: bool,
    pub priority: Priority,
}

impl Options {
    pub fn described() -> Vec<BackendOption> {
        vec![
            // Some of the compiler's options name files for it to read or write.
            BackendOption::path_to_code("compiler", "Options for Intel's compiler, as KEY=VALUE;KEY=VALUE"),
            BackendOption::new("driver_cache", "Whether the driver also keeps blobs in its own cache [default: false]"),
            BackendOption::new("secure_compile", "Whether the driver isolates its compiler [default: false]"),
            BackendOption::new("priority", "The queues' priority: low, normal or high [default: normal]"),
        ]
    }

    pub fn read(settings: &Settings) -> Result<Self> {
        Ok(Self {
            compiler: settings.option("compiler")?.unwrap_or_default(),
            driver_cache: settings.option("driver_cache")?.unwrap_or(false),
            secure_compile: settings.option("secure_compile")?.unwrap_or(false),
            priority: settings.option("priority")?.unwrap_or(Priority::Normal),
        })
    }
}

/// Keys and values that are safe to quote in build flags.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct CompilerOptions(pub Vec<(String, String)>);

impl FromStr for CompilerOptions {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let in_key = |letter: char| letter.is_ascii_alphanumeric() || letter == '_';
        let in_value = |letter: char| letter != '"' && !letter.is_control();
        let pair = |entry: &str| match entry.split_once('=') {
            // Such a blob runs only as part of a profile.
            Some(("PERF_COUNT", _)) => Err("a profile sets PERF_COUNT by itself".to_owned()),
            Some((key, value)) if !key.is_empty() && key.chars().all(in_key) && value.chars().all(in_value) => {
                Ok((key.to_owned(), value.to_owned()))
            }
            _ => Err(format!("{entry:?} is not KEY=VALUE, without quotes")),
        };
        text.split(';').map(str::trim).filter(|entry| !entry.is_empty()).map(pair).collect::<Result<_, _>>().map(Self)
    }
}

/// The values are the driver's.
#[derive(Clone, Copy)]
pub enum Priority {
    Normal = 0,
    Low = 1,
    High = 2,
}

impl FromStr for Priority {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, &'static str> {
        match text {
            "low" => Ok(Self::Low),
            "normal" => Ok(Self::Normal),
            "high" => Ok(Self::High),
            _ => Err("it takes low, normal or high"),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn compiler_options_cannot_break_out_of_their_quotes() {
        let pairs = vec![("A".into(), "x=1 y=2".into()), ("B_2".into(), "YES".into())];
        assert_eq!("A=x=1 y=2; B_2=YES;".parse(), Ok(CompilerOptions(pairs)));
        for bad in ["A", "PERF_COUNT=YES", "=1", "A B=1", "A=1\" B=\"2", "A=\0"] {
            assert!(bad.parse::<CompilerOptions>().is_err(), "{bad}");
        }
    }
}

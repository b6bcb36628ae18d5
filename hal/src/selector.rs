//! How users name devices.

use std::fmt;
use std::str::FromStr;

use crate::{Device, DeviceKind, Error, Result};

/// Names devices as `BACKEND[:KIND][:INDEX]` or `KIND[:INDEX]`, in any letter case: `cuda:0`,
/// `opencl:gpu`, `npu`. `cpu` alone is the built-in back end.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Selector {
    backend: Option<String>,
    kind: Option<DeviceKind>,
    index: Option<usize>,
}

impl Selector {
    /// The back end that it names, if it names one.
    pub fn backend(&self) -> Option<&str> {
        self.backend.as_deref()
    }

    /// The devices that it names. The index counts among those of the back end and kind, and
    /// hardware that several back ends reach counts once.
    pub fn select<'a>(&self, devices: impl IntoIterator<Item = &'a Device>) -> Vec<Device> {
        let mut matching: Vec<Device> = Vec::new();
        for device in devices {
            let named = self.backend().is_none_or(|backend| backend == device.id().backend)
                && self.kind.is_none_or(|kind| kind == device.info().kind);
            let seen = |other: &Device| other.id().backend != device.id().backend && other.is_same_hardware(device);
            if named && !matching.iter().any(seen) {
                matching.push(device.clone());
            }
        }
        match self.index {
            Some(index) => matching.into_iter().nth(index).into_iter().collect(),
            None => matching,
        }
    }
}

impl FromStr for Selector {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let kind_named = |word: &&str| DeviceKind::ALL.into_iter().find(|kind| kind.name() == *word);
        let lowercase = text.trim().to_lowercase();
        let mut words = lowercase.split(':').peekable();
        let is_backend = |word: &&str| {
            word.starts_with(|first: char| first.is_ascii_alphabetic())
                && (*word == "cpu" || kind_named(word).is_none())
        };
        let backend = words.next_if(is_backend).map(String::from);
        let kind = words.next_if(|word| kind_named(word).is_some()).and_then(|word| kind_named(&word));
        let index = words.next().map(str::parse).transpose();
        match index {
            Ok(index) if words.next().is_none() && (backend.is_some() || kind.is_some()) => {
                Ok(Self { backend, kind, index })
            }
            _ => Err(Error::InvalidArgument(format!(
                "{text:?} is not a device selector: write BACKEND[:KIND][:INDEX] or a kind, as in cuda:0, opencl:gpu or gpu"
            ))),
        }
    }
}

impl fmt::Display for Selector {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let index = self.index.map(|index| index.to_string());
        let words = [self.backend(), self.kind.map(DeviceKind::name), index.as_deref()];
        f.write_str(&words.into_iter().flatten().collect::<Vec<_>>().join(":"))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn parses_each_form() {
        let cases = [
            ("cpu", Some("cpu"), None, None),
            ("GPU", None, Some(DeviceKind::Gpu), None),
            ("gpu:1", None, Some(DeviceKind::Gpu), Some(1)),
            (" Cuda:0", Some("cuda"), None, Some(0)),
            ("opencl:cpu", Some("opencl"), Some(DeviceKind::Cpu), None),
            ("level-zero:npu:2", Some("level-zero"), Some(DeviceKind::Npu), Some(2)),
        ];
        for (text, backend, kind, index) in cases {
            let selector: Selector = text.parse().unwrap();
            assert_eq!(selector, Selector { backend: backend.map(String::from), kind, index });
            assert_eq!(selector.to_string(), text.trim().to_lowercase());
        }
    }

    #[test]
    fn refuses_the_rest() {
        for text in ["", "0", ":", "cuda:", "cuda:x", "cuda:-1", "cuda:0:gpu", "gpu:cuda", "cuda:gpu:0:0"] {
            assert!(text.parse::<Selector>().is_err(), "{text}");
        }
    }
}

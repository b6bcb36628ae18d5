//! How users name devices.

use std::fmt;
use std::str::FromStr;
use std::sync::Arc;

use crate::{Device, DeviceKind, Error, Result};

/// Chooses devices: by name, by a score, or from a [`Device`] in hand.
///
/// A name is `BACKEND[:KIND][:INDEX]` or `KIND[:INDEX]`, in any letter case: `cuda:0`, `opencl:gpu`,
/// `npu`. `cpu` alone is the built-in back end, and `cpu:0.1` the second of its sub-devices.
#[derive(Clone)]
pub struct Selector(Rule);

#[derive(Clone)]
enum Rule {
    Name(Name),
    Score(Arc<Score>),
    Exactly(Device),
}

type Score = dyn Fn(&Device) -> Option<i64> + Send + Sync;

#[derive(Clone, Debug, PartialEq)]
struct Name {
    backend: Option<String>,
    kind: Option<DeviceKind>,
    /// The index, then a sub-device's parts.
    numbers: Vec<usize>,
}

impl Selector {
    /// Chooses the device with the highest score, and the first of equals. `None` rules a device out.
    pub fn scored(score: impl Fn(&Device) -> Option<i64> + Send + Sync + 'static) -> Self {
        Self(Rule::Score(Arc::new(score)))
    }

    /// The only back end whose devices it can choose, if there is one.
    pub fn backend(&self) -> Option<&str> {
        match &self.0 {
            Rule::Name(name) => name.backend.as_deref(),
            Rule::Score(_) => None,
            Rule::Exactly(device) => Some(&device.id().backend),
        }
    }

    /// The device that it was made from.
    pub fn device(&self) -> Option<&Device> {
        if let Rule::Exactly(device) = &self.0 { Some(device) } else { None }
    }

    /// The devices that it chooses. A name's index counts among the whole devices of its back end and
    /// kind, and hardware that several back ends reach counts once.
    pub fn select(&self, devices: &[Device]) -> Vec<Device> {
        match &self.0 {
            Rule::Name(name) => name.select(devices),
            Rule::Score(score) => {
                let scored = devices.iter().rev().filter_map(|device| Some((score(device)?, device)));
                scored.max_by_key(|(score, _)| *score).map(|(_, device)| device.clone()).into_iter().collect()
            }
            Rule::Exactly(device) => vec![device.clone()],
        }
    }
}

impl Name {
    fn select(&self, devices: &[Device]) -> Vec<Device> {
        let mut matching: Vec<Device> = Vec::new();
        for device in devices.iter().filter(|device| device.parent().is_none()) {
            let named = self.backend.as_ref().is_none_or(|backend| *backend == device.id().backend)
                && self.kind.is_none_or(|kind| kind == device.info().kind);
            let seen = |other: &Device| other.id().backend != device.id().backend && other.is_same_hardware(device);
            if named && !matching.iter().any(seen) {
                matching.push(device.clone());
            }
        }
        let Some((&index, parts)) = self.numbers.split_first() else { return matching };
        let Some(whole) = matching.get(index).map(Device::id) else { return Vec::new() };
        let is_named = |device: &&Device| {
            let id = device.id();
            (&id.backend, id.index, &id.parts[..]) == (&whole.backend, whole.index, parts)
        };
        devices.iter().find(is_named).cloned().into_iter().collect()
    }
}

impl From<Device> for Selector {
    fn from(device: Device) -> Self {
        Self(Rule::Exactly(device))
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
        let numbers = words.next().into_iter().flat_map(|word| word.split('.')).map(str::parse).collect();
        match numbers {
            Ok(numbers) if words.next().is_none() && (backend.is_some() || kind.is_some()) => {
                Ok(Self(Rule::Name(Name { backend, kind, numbers })))
            }
            _ => Err(Error::InvalidArgument(format!(
                "{text:?} is not a device selector: write BACKEND[:KIND][:INDEX] or a kind, as in cuda:0, opencl:gpu or gpu"
            ))),
        }
    }
}

impl fmt::Display for Selector {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.0 {
            Rule::Name(Name { backend, kind, numbers }) => {
                let numbers = numbers.iter().map(usize::to_string).reduce(|left, right| format!("{left}.{right}"));
                let words = [backend.as_deref(), kind.map(DeviceKind::name), numbers.as_deref()];
                f.write_str(&words.into_iter().flatten().collect::<Vec<_>>().join(":"))
            }
            Rule::Score(_) => f.write_str("the highest score"),
            Rule::Exactly(device) => device.id().fmt(f),
        }
    }
}

impl fmt::Debug for Selector {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Selector({self})")
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn parses_each_form() {
        let cases = [
            ("cpu", Some("cpu"), None, vec![]),
            ("GPU", None, Some(DeviceKind::Gpu), vec![]),
            ("gpu:1", None, Some(DeviceKind::Gpu), vec![1]),
            (" Cuda:0", Some("cuda"), None, vec![0]),
            ("opencl:cpu", Some("opencl"), Some(DeviceKind::Cpu), vec![]),
            ("cpu:0.1", Some("cpu"), None, vec![0, 1]),
            ("level-zero:npu:2", Some("level-zero"), Some(DeviceKind::Npu), vec![2]),
        ];
        for (text, backend, kind, numbers) in cases {
            let selector: Selector = text.parse().unwrap();
            let expected = Name { backend: backend.map(String::from), kind, numbers };
            assert!(matches!(&selector.0, Rule::Name(name) if *name == expected), "{text}");
            assert_eq!(selector.to_string(), text.trim().to_lowercase());
        }
    }

    #[test]
    fn refuses_the_rest() {
        for text in ["", "0", ":", "cuda:", "cuda:x", "cpu:0.", "cuda:-1", "cuda:0:gpu", "gpu:cuda", "cuda:gpu:0:0"] {
            assert!(text.parse::<Selector>().is_err(), "{text}");
        }
    }
}

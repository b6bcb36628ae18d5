//! How values are written, in options and in YAML alike.

use std::fmt::{self, Display};
use std::marker::PhantomData;
use std::path::PathBuf;
use std::str::FromStr;
use std::time::Duration;

use serde::de::value::{MapAccessDeserializer, SeqAccessDeserializer};
use serde::de::{Deserialize, Deserializer, Error, MapAccess, SeqAccess, Visitor};

/// `NAME=VALUE`. A model's names may hold `=`, so the last one divides.
#[derive(Clone)]
pub struct Named<T> {
    pub name: String,
    pub value: T,
}

impl<T: FromStr<Err: Display>> FromStr for Named<T> {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let (name, value) = text.rsplit_once('=').ok_or_else(|| format!("{text:?} is not of the form NAME=VALUE"))?;
        Ok(Self { name: name.into(), value: value.parse().map_err(|cause: T::Err| cause.to_string())? })
    }
}

impl Named<String> {
    /// For a value that may itself hold `=`.
    pub fn up_to_first_equals(text: &str) -> Result<Self, String> {
        let (name, value) = text.split_once('=').ok_or_else(|| format!("{text:?} is not of the form NAME=VALUE"))?;
        Ok(Self { name: name.into(), value: value.into() })
    }
}

/// A number that is not negative, times what its unit stands for, in any letter case.
fn quantity(text: &str, units: &[(&str, f64)]) -> Option<f64> {
    let number = text.trim().trim_end_matches(char::is_alphabetic);
    let (_, factor) = units.iter().find(|(unit, _)| unit.eq_ignore_ascii_case(&text.trim()[number.len()..]))?;
    number.trim().parse().ok().filter(|number: &f64| *number >= 0.0).map(|number| number * factor)
}

/// Bytes, as in `64MiB` or `1.5GB`.
#[derive(Clone)]
pub struct Size(pub u64);

impl FromStr for Size {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let decimal = [("", 1.0), ("B", 1.0), ("kB", 1e3), ("MB", 1e6), ("GB", 1e9), ("TB", 1e12)];
        let binary = [("KiB", 10), ("MiB", 20), ("GiB", 30), ("TiB", 40)].map(|(unit, power)| (unit, 2f64.powi(power)));
        let bytes = quantity(text, &[&decimal[..], &binary].concat());
        bytes.map(|bytes| Self(bytes as u64)).ok_or_else(|| format!("{text:?} is not a size such as 64MiB or 2GB"))
    }
}

/// A time, as in `2.5`, `2.5s` or `500ms`.
#[derive(Clone)]
pub struct Seconds(pub Duration);

impl FromStr for Seconds {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let seconds = quantity(text, &[("", 1.0), ("s", 1.0), ("ms", 1e-3), ("min", 60.0)]);
        let time = seconds.and_then(|seconds| Duration::try_from_secs_f64(seconds).ok());
        time.map(Self).ok_or_else(|| format!("{text:?} is not a time such as 2.5, 500ms or 1min"))
    }
}

/// `1x3x224x224`, or nothing for a scalar. An extent may be a range, as in `1..4x8..128`.
#[derive(Clone)]
pub struct Shape {
    pub least: Vec<usize>,
    pub greatest: Vec<usize>,
}

/// One extent of a [`Shape`]: its least and its greatest value.
struct Span(usize, usize);

impl FromStr for Span {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let (least, greatest) = text.split_once("..").unwrap_or((text, text));
        match (least.trim().parse(), greatest.trim().parse()) {
            (Ok(least), Ok(greatest)) if least <= greatest => Ok(Self(least, greatest)),
            _ => Err(format!("{text:?} is not an extent such as 224, or a range such as 8..128")),
        }
    }
}

impl FromIterator<Span> for Shape {
    fn from_iter<I: IntoIterator<Item = Span>>(spans: I) -> Self {
        let (least, greatest) = spans.into_iter().map(|Span(least, greatest)| (least, greatest)).unzip();
        Self { least, greatest }
    }
}

impl FromStr for Shape {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let extents = text.split(['x', 'X', '×']).filter(|_| !text.is_empty()).map(str::parse::<Span>);
        extents
            .collect::<Result<_, _>>()
            .map_err(|_| format!("{text:?} is not a shape such as 1x3x224x224 or 1..4x8..128"))
    }
}

/// A YAML value that may be written as on the command line, or as a list or a map.
///
/// Serde's untagged enums would do, but their errors lose the line and the cause.
pub trait Spelled: Sized {
    const EXPECTED: &str;

    fn from_text(text: &str) -> Result<Self, String>;

    /// Divides `NAME=VALUE` for a value of this type.
    fn split_named(text: &str) -> Result<Named<String>, String> {
        text.parse()
    }

    fn from_list<'de, A: SeqAccess<'de>>(_list: A) -> Result<Self, A::Error> {
        Err(Error::custom(format!("expected {}, not a list", Self::EXPECTED)))
    }

    fn from_map<'de, A: MapAccess<'de>>(_map: A) -> Result<Self, A::Error> {
        Err(Error::custom(format!("expected {}, not a map", Self::EXPECTED)))
    }
}

/// Deserializes anything [`Spelled`].
#[derive(Clone, Default)]
pub struct Yaml<T>(pub T);

impl<'de, T: Spelled> Deserialize<'de> for Yaml<T> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_any(SpelledVisitor(PhantomData)).map(Self)
    }
}

struct SpelledVisitor<T>(PhantomData<T>);

impl<'de, T: Spelled> Visitor<'de> for SpelledVisitor<T> {
    type Value = T;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(T::EXPECTED)
    }

    fn visit_str<E: Error>(self, text: &str) -> Result<T, E> {
        T::from_text(text).map_err(E::custom)
    }

    fn visit_bool<E: Error>(self, truth: bool) -> Result<T, E> {
        self.visit_str(&truth.to_string())
    }

    fn visit_u64<E: Error>(self, number: u64) -> Result<T, E> {
        self.visit_str(&number.to_string())
    }

    fn visit_i64<E: Error>(self, number: i64) -> Result<T, E> {
        self.visit_str(&number.to_string())
    }

    fn visit_f64<E: Error>(self, number: f64) -> Result<T, E> {
        self.visit_str(&number.to_string())
    }

    fn visit_seq<A: SeqAccess<'de>>(self, list: A) -> Result<T, A::Error> {
        T::from_list(list)
    }

    fn visit_map<A: MapAccess<'de>>(self, map: A) -> Result<T, A::Error> {
        T::from_map(map)
    }
}

/// A YAML list of anything that deserializes.
pub fn list<'de, T: Deserialize<'de>, A: SeqAccess<'de>>(list: A) -> Result<Vec<T>, A::Error> {
    Vec::deserialize(SeqAccessDeserializer::new(list))
}

/// A YAML map as a struct.
pub fn record<'de, T: Deserialize<'de>, A: MapAccess<'de>>(map: A) -> Result<T, A::Error> {
    T::deserialize(MapAccessDeserializer::new(map))
}

/// A YAML map's entries, in order. A name that occurs twice is an error.
pub fn entries<'de, T: Spelled, A: MapAccess<'de>>(mut map: A) -> Result<Vec<Named<T>>, A::Error> {
    let mut entries: Vec<Named<T>> = Vec::new();
    while let Some((name, Yaml(value))) = map.next_entry::<String, _>()? {
        if entries.iter().any(|entry| entry.name == name) {
            return Err(Error::custom(format!("{name:?} is given twice")));
        }
        entries.push(Named { name, value });
    }
    Ok(entries)
}

/// Each item of a YAML list, joined.
pub fn joined<'de, T, A: SeqAccess<'de>>(items: A) -> Result<Vec<T>, A::Error>
where
    Vec<T>: Spelled,
{
    Ok(list::<Yaml<Vec<T>>, A>(items)?.into_iter().flat_map(|item| item.0).collect())
}

impl<T: Spelled> Spelled for Vec<Named<T>> {
    const EXPECTED: &str = "a map of names to values";

    fn from_text(text: &str) -> Result<Self, String> {
        let Named { name, value } = T::split_named(text)?;
        Ok(vec![Named { name, value: T::from_text(&value)? }])
    }

    fn from_list<'de, A: SeqAccess<'de>>(list: A) -> Result<Self, A::Error> {
        joined(list)
    }

    fn from_map<'de, A: MapAccess<'de>>(map: A) -> Result<Self, A::Error> {
        entries(map)
    }
}

impl Spelled for Shape {
    const EXPECTED: &str = "a shape such as [1, 3, 224, 224]";

    fn from_text(text: &str) -> Result<Self, String> {
        text.parse()
    }

    fn from_list<'de, A: SeqAccess<'de>>(extents: A) -> Result<Self, A::Error> {
        Ok(list::<Yaml<Span>, A>(extents)?.into_iter().map(|span| span.0).collect())
    }
}

/// Values that YAML spells just as the command line does.
macro_rules! spelled_as_text {
    ($($ty:ty: $expected:literal,)+) => {$(
        impl Spelled for $ty {
            const EXPECTED: &str = $expected;

            fn from_text(text: &str) -> Result<Self, String> {
                text.parse::<Self>().map_err(|cause| cause.to_string())
            }
        }
    )+};
}

spelled_as_text! {
    abreast::Selector: "a device such as cuda:0",
    abreast::hal::Split: "a split such as equally:2",
    Span: "an extent such as 224",
    Size: "a size such as 64MiB",
    Seconds: "a time such as 2.5",
}

impl Spelled for String {
    const EXPECTED: &str = "text";

    fn from_text(text: &str) -> Result<Self, String> {
        Ok(text.into())
    }

    fn split_named(text: &str) -> Result<Named<String>, String> {
        Named::up_to_first_equals(text)
    }
}

impl Spelled for Vec<abreast::Selector> {
    const EXPECTED: &str = "devices such as [cuda, cpu]";

    fn from_text(text: &str) -> Result<Self, String> {
        text.split(',').map(Spelled::from_text).collect()
    }

    fn from_list<'de, A: SeqAccess<'de>>(list: A) -> Result<Self, A::Error> {
        joined(list)
    }
}

impl Spelled for Vec<String> {
    const EXPECTED: &str = "text, or a list of texts; quote any that has a colon in it";

    fn from_text(text: &str) -> Result<Self, String> {
        Ok(vec![text.into()])
    }

    fn from_list<'de, A: SeqAccess<'de>>(list: A) -> Result<Self, A::Error> {
        joined(list)
    }
}

impl Spelled for Vec<PathBuf> {
    const EXPECTED: &str = "a file, or a list of files";

    fn from_text(text: &str) -> Result<Self, String> {
        Ok(vec![text.into()])
    }

    fn from_list<'de, A: SeqAccess<'de>>(list: A) -> Result<Self, A::Error> {
        joined(list)
    }
}

impl Spelled for Vec<f32> {
    const EXPECTED: &str = "a number, or one for each channel";

    fn from_text(text: &str) -> Result<Self, String> {
        text.parse().map(|number| vec![number]).map_err(|_| format!("{text:?} is not a number"))
    }

    fn from_list<'de, A: SeqAccess<'de>>(numbers: A) -> Result<Self, A::Error> {
        list(numbers)
    }
}

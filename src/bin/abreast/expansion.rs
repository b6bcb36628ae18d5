//! Measuring a document as it is deserialized, since a few YAML aliases can stand for gigabytes.

use std::cell::Cell;
use std::fmt;

use serde::de::{DeserializeSeed, Deserializer, EnumAccess, Error, MapAccess, SeqAccess, VariantAccess, Visitor};

const MAX_BYTES: usize = 16 << 20;

/// An item takes about this much memory, however short it is.
const ITEM_BYTES: usize = 16;

/// Fails if the document, with each alias written out, is over the limit.
pub fn check<'de, D: Deserializer<'de>>(document: D) -> Result<(), D::Error> {
    Meter(&Cell::new(0)).deserialize(document)
}

#[derive(Clone, Copy)]
struct Meter<'a>(&'a Cell<usize>);

impl Meter<'_> {
    fn add<E: Error>(self, bytes: usize) -> Result<(), E> {
        self.0.set(self.0.get() + bytes);
        match self.0.get() > MAX_BYTES {
            true => Err(E::custom(format!("with its aliases written out, it is over {} MiB", MAX_BYTES >> 20))),
            false => Ok(()),
        }
    }
}

impl<'de> DeserializeSeed<'de> for Meter<'_> {
    type Value = ();

    fn deserialize<D: Deserializer<'de>>(self, item: D) -> Result<(), D::Error> {
        self.add(ITEM_BYTES)?;
        item.deserialize_any(self)
    }
}

macro_rules! accept {
    ($($method:ident($($ty:ty)?)),+) => {$(
        fn $method<E: Error>(self $(, _: $ty)?) -> Result<(), E> {
            Ok(())
        }
    )+};
}

impl<'de> Visitor<'de> for Meter<'_> {
    type Value = ();

    fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("anything")
    }

    accept!(visit_unit(), visit_none(), visit_bool(bool), visit_f64(f64));
    accept!(visit_i64(i64), visit_u64(u64), visit_i128(i128), visit_u128(u128));

    fn visit_str<E: Error>(self, text: &str) -> Result<(), E> {
        self.add(text.len())
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut items: A) -> Result<(), A::Error> {
        while items.next_element_seed(self)?.is_some() {}
        Ok(())
    }

    fn visit_map<A: MapAccess<'de>>(self, mut entries: A) -> Result<(), A::Error> {
        while entries.next_entry_seed(self, self)?.is_some() {}
        Ok(())
    }

    fn visit_enum<A: EnumAccess<'de>>(self, tagged: A) -> Result<(), A::Error> {
        tagged.variant_seed(self)?.1.newtype_variant_seed(self)
    }
}

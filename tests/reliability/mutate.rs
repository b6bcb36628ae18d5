//! Changing an ONNX file so that it still parses, and so reaches what lies behind the parser.

use fastrand::Rng;
use prost::encoding::{WireType, decode_key, decode_varint, encode_key, encode_varint};

/// Small, or too large for any machine. What lies between would only make an honest model slow.
const INTEGERS: [i64; 20] =
    [0, 0, 1, 1, 2, 3, 4, 5, 7, 9, 16, 65, -1, -2, -100, (1 << 31) - 1, 1 << 32, 1 << 62, i64::MAX, i64::MIN];
const FLOATS: [f32; 8] = [0.0, -1.0, 0.5, 2.5, 1e-30, 1e30, f32::INFINITY, f32::NAN];

/// The tags under which ONNX has messages. Under the same tags it has text, which seldom parses as one.
const MESSAGE_TAGS: [u32; 10] = [1, 2, 4, 5, 6, 7, 8, 11, 12, 25];
const MAX_DEPTH: usize = 24;

/// The tags of a tensor's extents and of its elements.
const DIMS: u32 = 1;
const RAW_DATA: u32 = 9;

#[derive(Clone)]
struct Field {
    tag: u32,
    value: Value,
}

#[derive(Clone)]
enum Value {
    Integer(u64),
    Float(f32),
    Bytes(Vec<u8>),
    Message(Vec<Field>),
}

/// `model` with a few fields changed, removed, repeated or taken from `donor`. `None` if it doesn't parse.
pub fn mutate(model: &[u8], donor: &[u8], random: &mut Rng) -> Option<Vec<u8>> {
    let (mut fields, donor) = (parse(model, 0)?, parse(donor, 0).unwrap_or_default());
    for _ in 0..[1, 1, 2, 3][random.usize(..4)] {
        let source = if random.u8(..4) == 0 { donor.clone() } else { fields.clone() };
        let path = random.choice(paths(&fields))?;
        let tags = tags_along(&fields, &path);
        // A name from another place in a graph rewires it; anything else from the same place keeps it valid.
        let alike = paths(&source).into_iter().filter(|other| tags_along(&source, other) == tags);
        let graft = random.choice(alike.collect::<Vec<_>>()).map(|other| along(&source, &other).pop().cloned());
        change(&mut fields, &path, graft.flatten(), random);
    }
    Some(write(&fields))
}

fn change(fields: &mut Vec<Field>, path: &[usize], graft: Option<Field>, random: &mut Rng) {
    let (position, elements_before) = (path[0], elements(fields));
    let integer = INTEGERS[random.usize(..INTEGERS.len())];
    let float = FLOATS[random.usize(..FLOATS.len())];
    let is_data = fields[position].tag == RAW_DATA;
    match (&mut fields[position].value, random.u8(..10)) {
        (Value::Message(inner), _) if path.len() > 1 => change(inner, &path[1..], graft, random),
        (_, 0) => _ = fields.remove(position),
        (_, 1) => fields.insert(position, graft.unwrap_or_else(|| fields[position].clone())),
        (Value::Integer(value), 2) => *value = value.wrapping_add_signed(random.i64(-2..=2)),
        (Value::Integer(value), _) => *value = integer as u64,
        (Value::Float(value), _) => *value = float,
        (Value::Bytes(data), _) if is_data => {
            let word = if random.bool() { integer.to_le_bytes().to_vec() } else { float.to_le_bytes().to_vec() };
            let count = data.len() / word.len();
            if let Some(place) = data.chunks_exact_mut(word.len()).nth(random.usize(..count.max(1))) {
                place.copy_from_slice(&word);
            }
        }
        _ => fields.splice(position..=position, graft).for_each(drop),
    }
    fit_data(fields, elements_before);
}

/// The product of the extents, if these are a tensor's fields.
fn elements(fields: &[Field]) -> Option<u64> {
    fields.iter().filter(|field| field.tag == DIMS).try_fold(1u64, |count, field| match field.value {
        Value::Integer(extent) => count.checked_mul(extent),
        _ => None,
    })
}

/// Gives a tensor whose extents have changed the data to go with them.
fn fit_data(fields: &mut [Field], before: Option<u64>) {
    let Some((before @ 1.., now @ ..100_000)) = before.zip(elements(fields)) else { return };
    for field in fields.iter_mut().filter(|field| field.tag == RAW_DATA) {
        if let Value::Bytes(data) = &mut field.value {
            *data =
                data.iter().copied().cycle().take((data.len() as u64 * now / before).min(1 << 20) as usize).collect();
        }
    }
}

/// The way to every field, with those that hold numbers listed more often.
fn paths(fields: &[Field]) -> Vec<Vec<usize>> {
    let mut all = Vec::new();
    for (position, field) in fields.iter().enumerate() {
        let is_number = matches!(field.value, Value::Integer(_) | Value::Float(_)) || field.tag == RAW_DATA;
        all.extend(vec![vec![position]; if is_number { 4 } else { 1 }]);
        if let Value::Message(inner) = &field.value {
            all.extend(paths(inner).into_iter().map(|rest| [vec![position], rest].concat()));
        }
    }
    all
}

fn along<'a>(mut fields: &'a [Field], path: &[usize]) -> Vec<&'a Field> {
    let step = |&position: &usize| {
        let field = &fields[position];
        if let Value::Message(inner) = &field.value {
            fields = inner;
        }
        field
    };
    path.iter().map(step).collect()
}

fn tags_along(fields: &[Field], path: &[usize]) -> Vec<u32> {
    along(fields, path).iter().map(|field| field.tag).collect()
}

fn parse(mut bytes: &[u8], depth: usize) -> Option<Vec<Field>> {
    let mut fields = Vec::new();
    while !bytes.is_empty() {
        let (tag, wire_type) = decode_key(&mut bytes).ok()?;
        let value = match wire_type {
            WireType::Varint => Value::Integer(decode_varint(&mut bytes).ok()?),
            WireType::ThirtyTwoBit => Value::Float(f32::from_le_bytes(bytes.split_off(..4)?.try_into().ok()?)),
            WireType::LengthDelimited => {
                let length = decode_varint(&mut bytes).ok()? as usize;
                let contents = bytes.split_off(..length)?;
                let is_text = contents.iter().all(u8::is_ascii_graphic);
                let inner =
                    (MESSAGE_TAGS.contains(&tag) && !is_text && depth < MAX_DEPTH).then(|| parse(contents, depth + 1));
                inner.flatten().map_or_else(|| Value::Bytes(contents.into()), Value::Message)
            }
            _ => return None,
        };
        fields.push(Field { tag, value });
    }
    Some(fields)
}

fn write(fields: &[Field]) -> Vec<u8> {
    let mut bytes = Vec::new();
    for Field { tag, value } in fields {
        let (wire_type, number, contents) = match value {
            Value::Integer(integer) => (WireType::Varint, Some(*integer), Vec::new()),
            Value::Float(float) => (WireType::ThirtyTwoBit, None, float.to_le_bytes().into()),
            Value::Bytes(data) => (WireType::LengthDelimited, Some(data.len() as u64), data.clone()),
            Value::Message(inner) => {
                let data = write(inner);
                (WireType::LengthDelimited, Some(data.len() as u64), data)
            }
        };
        encode_key(*tag, wire_type, &mut bytes);
        number.into_iter().for_each(|number| encode_varint(number, &mut bytes));
        bytes.extend(contents);
    }
    bytes
}

//! One chunk of a flight recording. It describes its own types, and its events refer to pools of constants.

use rustc_hash::FxHashMap;
use whyslow_binary::Bytes;

const HEADER_BYTES: usize = 68;
const METADATA: u64 = 0;
const CONSTANTS: u64 = 1;
/// Types and their descriptions nest no deeper.
const DEEPEST: usize = 16;

pub(super) enum Value {
    Number(u64),
    Text(String),
    /// A key in the pool of a type.
    Constant(u64, u64),
    List(Vec<Value>),
    /// The fields of a type.
    Record(u64, Vec<Value>),
}

struct Field {
    name: String,
    kind: u64,
    is_constant: bool,
    is_list: bool,
}

#[derive(Default)]
struct Type {
    name: String,
    fields: Vec<Field>,
}

/// A node of the description: its name, its attributes and its children.
struct Element<'a>(&'a str, FxHashMap<&'a str, &'a str>, Vec<Element<'a>>);

pub(super) struct Chunk<'a> {
    /// Each event's place, and its bytes from its type on.
    records: Vec<(usize, &'a [u8])>,
    types: FxHashMap<u64, Type>,
    constants: FxHashMap<(u64, u64), Value>,
    pub(super) length: usize,
    start: (u64, u64),
    ticks_per_second: u64,
}

/// Seven bits in each byte, but eight in the ninth.
fn number(bytes: &mut Bytes<'_>) -> Option<u64> {
    let mut value = 0;
    for nth in 0..9 {
        let byte = u64::from(bytes.u8()?);
        value |= if nth < 8 { byte & 0x7f } else { byte } << (7 * nth);
        if byte < 0x80 {
            break;
        }
    }
    Some(value)
}

/// Reads a count, and then as many of something that takes at least a byte.
fn list<'a, T>(bytes: &mut Bytes<'a>, mut read: impl FnMut(&mut Bytes<'a>) -> Option<T>) -> Option<Vec<T>> {
    (0..number(bytes)?).map(|_| read(bytes)).collect()
}

fn text(bytes: &mut Bytes<'_>, kind: u64) -> Option<Value> {
    Some(Value::Text(match bytes.u8()? {
        0 | 1 => String::new(),
        2 => return Some(Value::Constant(kind, number(bytes)?)),
        3 => String::from_utf8_lossy(number(bytes).and_then(|length| bytes.take(length as usize))?).into_owned(),
        4 => String::from_utf16_lossy(&list(bytes, |bytes| number(bytes).map(|unit| unit as u16))?),
        5 => list(bytes, |bytes| bytes.u8().map(char::from))?.into_iter().collect(),
        _ => return None,
    }))
}

fn element<'a>(bytes: &mut Bytes<'_>, strings: &'a [String], depth: usize) -> Option<Element<'a>> {
    let string =
        |bytes: &mut Bytes<'_>| strings.get(number(bytes)? as usize).map(String::as_str).filter(|_| depth < DEEPEST);
    let (name, attributes) = (string(bytes)?, list(bytes, |bytes| Some((string(bytes)?, string(bytes)?)))?);
    Some(Element(name, attributes.into_iter().collect(), list(bytes, |bytes| element(bytes, strings, depth + 1))?))
}

fn types(mut bytes: Bytes<'_>) -> Option<FxHashMap<u64, Type>> {
    (0..4).try_for_each(|_| number(&mut bytes).map(drop))?;
    let strings = list(&mut bytes, |bytes| if let Value::Text(text) = text(bytes, 0)? { Some(text) } else { None })?;
    let field = |Element(_, it, _): &Element<'_>| {
        let (is_constant, is_list) = (it.get("constantPool") == Some(&"true"), it.get("dimension") == Some(&"1"));
        Some(Field { name: it.get("name")?.to_string(), kind: it.get("class")?.parse().ok()?, is_constant, is_list })
    };
    let class = |Element(_, it, children): &Element<'_>| {
        let fields = children.iter().filter(|child| child.0 == "field").map(field).collect::<Option<_>>()?;
        Some((it.get("id")?.parse().ok()?, Type { name: it.get("name")?.to_string(), fields }))
    };
    element(&mut bytes, &strings, 0)?
        .2
        .iter()
        .flat_map(|section| &section.2)
        .filter(|it| it.0 == "class")
        .map(class)
        .collect()
}

impl<'a> Chunk<'a> {
    /// The chunk that `bytes` start with, as far as it is there. An error has the place.
    pub(super) fn parse(bytes: &'a [u8]) -> Result<Self, (usize, &'static str)> {
        const PACKS_NUMBERS: u32 = 1;
        let mut header = Bytes(bytes.strip_prefix(super::MAGIC).ok_or((0, "a chunk does not start where it should"))?);
        let (version, [length, _, _, start, _, ticks, ticks_per_second]) =
            (header.big_u32(), [(); 7].map(|()| header.big_u64().unwrap_or(0)));
        if header.big_u32().is_none_or(|features| features & PACKS_NUMBERS == 0)
            || version.is_none_or(|it| it >> 16 != 2)
        {
            return Err((4, "its header is cut short, or is not of version 2"));
        }
        let (length, mut records, mut at) = ((length as usize).max(HEADER_BYTES), Vec::new(), HEADER_BYTES);
        let body = &bytes[..length.min(bytes.len())];
        while let Some(mut record) =
            number(&mut Bytes(&body[at..])).and_then(|size| body[at..].get(..size as usize)).map(Bytes)
        {
            let size = record.0.len();
            number(&mut record).ok_or((at, "an event has no size"))?;
            records.push((at, record.0));
            at += size;
        }
        let of_kind = |kind| records.iter().filter(move |(_, record)| number(&mut Bytes(record)) == Some(kind));
        let (described, description) =
            of_kind(METADATA).next_back().ok_or((at, "it ends before the description of its events"))?;
        let types = types(Bytes(description)).ok_or((*described, "the description of its events is damaged"))?;
        let mut chunk = Self {
            records: Vec::new(),
            types,
            constants: FxHashMap::default(),
            length,
            start: (start, ticks),
            ticks_per_second,
        };
        of_kind(CONSTANTS).try_for_each(|(at, record)| {
            chunk.add_constants(Bytes(record)).ok_or((*at, "a pool of constants is damaged"))
        })?;
        Ok(Self { records, ..chunk })
    }

    fn add_constants(&mut self, mut bytes: Bytes<'_>) -> Option<()> {
        (0..5).try_for_each(|_| number(&mut bytes).map(drop))?;
        for _ in 0..number(&mut bytes)? {
            let kind = number(&mut bytes)?;
            let entries = list(&mut bytes, |bytes| Some(((kind, number(bytes)?), self.value(bytes, kind, 0)?)))?;
            self.constants.extend(entries);
        }
        Some(())
    }

    fn value(&self, bytes: &mut Bytes<'_>, kind: u64, depth: usize) -> Option<Value> {
        let Type { name, fields } = self.types.get(&kind).filter(|_| depth < DEEPEST)?;
        let one = |bytes: &mut Bytes<'_>, it: &Field| {
            if it.is_constant {
                Some(Value::Constant(it.kind, number(bytes)?))
            } else {
                self.value(bytes, it.kind, depth + 1)
            }
        };
        Some(match name.as_str() {
            _ if !fields.is_empty() => {
                let field = |it: &Field| {
                    if it.is_list { list(bytes, |bytes| one(bytes, it)).map(Value::List) } else { one(bytes, it) }
                };
                Value::Record(kind, fields.iter().map(field).collect::<Option<_>>()?)
            }
            "java.lang.String" => text(bytes, kind)?,
            "boolean" | "byte" => Value::Number(bytes.u8()?.into()),
            "float" => Value::Number(bytes.big_u32()?.into()),
            "double" => Value::Number(bytes.big_u64()?),
            _ => Value::Number(number(bytes)?),
        })
    }

    /// The events whose types `is_wanted` picks, each with that name. One that is damaged gives its place.
    pub(super) fn events(
        &self,
        is_wanted: impl Fn(&str) -> bool,
    ) -> impl Iterator<Item = Result<(&str, Value), usize>> {
        self.records.iter().filter_map(move |&(at, record)| {
            let mut bytes = Bytes(record);
            let kind = number(&mut bytes).filter(|&kind| kind > CONSTANTS)?;
            let name = self.types.get(&kind).map(|it| it.name.as_str()).filter(|name| is_wanted(name))?;
            Some(self.value(&mut bytes, kind, 0).map(|value| (name, value)).ok_or(at))
        })
    }

    fn resolve<'v>(&'v self, value: &'v Value) -> Option<&'v Value> {
        let next = |value: &&Value| {
            if let &&Value::Constant(kind, key) = value { self.constants.get(&(kind, key)) } else { None }
        };
        std::iter::successors(Some(value), next)
            .take(DEEPEST)
            .last()
            .filter(|value| !matches!(value, Value::Constant(..)))
    }

    /// The field at the end of a path of names, which may be a constant still.
    pub(super) fn get<'v>(&'v self, value: &'v Value, path: &[&str]) -> Option<&'v Value> {
        path.iter().try_fold(value, |value, name| {
            let Value::Record(kind, values) = self.resolve(value)? else { return None };
            values.get(self.types[kind].fields.iter().position(|field| field.name == *name)?)
        })
    }

    pub(super) fn number(&self, value: &Value, path: &[&str]) -> Option<u64> {
        if let Value::Number(number) = self.resolve(self.get(value, path)?)? { Some(*number) } else { None }
    }

    /// Text, which a symbol or a name has as its only field.
    pub(super) fn text<'v>(&'v self, value: &'v Value, path: &[&str]) -> Option<&'v str> {
        let found = self.resolve(self.get(value, path)?)?;
        let found = if let Value::Record(_, fields) = found { self.resolve(fields.first()?)? } else { found };
        if let Value::Text(text) = found { Some(text) } else { None }
    }

    pub(super) fn nanos(&self, ticks: u64) -> u64 {
        (u128::from(ticks) * 1_000_000_000 / u128::from(self.ticks_per_second.max(1))) as u64
    }

    /// A time of its clock, in nanoseconds since 1970.
    pub(super) fn time(&self, ticks: u64) -> u64 {
        self.start
            .0
            .saturating_add(self.nanos(ticks.saturating_sub(self.start.1)))
            .saturating_sub(self.nanos(self.start.1.saturating_sub(ticks)))
    }
}

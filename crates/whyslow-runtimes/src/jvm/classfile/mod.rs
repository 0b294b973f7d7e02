//! Puts probes into the methods of a class file (chapter 4 of the JVM's specification).

mod code;
mod stack_map;

use std::ops::Range;

use whyslow_binary::Bytes;

pub(super) const PROBE_CLASS: &str = match whyslow_agent::jvm::PROBE_CLASS.to_str() {
    Ok(name) => name,
    Err(_) => "",
};

const BRIDGE: u16 = 0x40;
const NATIVE: u16 = 0x100;
/// Older classes have no stack maps.
const FIRST_MAPPED_VERSION: u16 = 50;
/// What [`Pool::new`] adds.
const SHARED_CONSTANTS: usize = 12;

/// A name's index in the constant pool, and the attribute's bytes.
type Attribute<'a> = (u16, &'a [u8]);

fn attributes<'a>(bytes: &mut Bytes<'a>) -> Option<Vec<Attribute<'a>>> {
    (0..bytes.big_u16()?)
        .map(|_| Some((bytes.big_u16()?, bytes.big_u32().and_then(|length| bytes.take(length as usize))?)))
        .collect()
}

fn put(out: &mut Vec<u8>, value: u16) {
    out.extend(value.to_be_bytes());
}

struct Method<'a> {
    name: String,
    access: u16,
    /// Its `Code` attribute, and where that is in the file after its name.
    code: Option<(&'a [u8], Range<usize>)>,
}

pub(super) struct Class<'a> {
    pub(super) name: String,
    file: &'a [u8],
    version: u16,
    /// The bytes of each constant after its tag.
    constants: Vec<&'a [u8]>,
    constants_end: usize,
    methods: Vec<Method<'a>>,
}

/// The constants that probes add to a class.
#[derive(Default)]
struct Pool {
    bytes: Vec<u8>,
    next: u16,
    /// The indexes of the two probes, of `Throwable`, and of the name of stack maps.
    probes: [u16; 2],
    throwable: u16,
    stack_map: u16,
}

impl Pool {
    fn add(&mut self, tag: u8, parts: &[&[u8]]) -> u16 {
        self.bytes.push(tag);
        self.bytes.extend(parts.concat());
        self.next += 1;
        self.next - 1
    }

    fn text(&mut self, text: &str) -> [u8; 2] {
        self.add(1, &[&(text.len() as u16).to_be_bytes(), text.as_bytes()]).to_be_bytes()
    }

    fn class(&mut self, name: &str) -> u16 {
        let name = self.text(name);
        self.add(7, &[&name])
    }

    fn new(next: u16) -> Self {
        let mut pool = Self { next, ..Self::default() };
        let (class, signature) = (pool.class(PROBE_CLASS).to_be_bytes(), pool.text("(I)V"));
        pool.probes = ["enter", "leave"].map(|name| {
            let name = pool.text(name);
            let typed = pool.add(12, &[&name, &signature]).to_be_bytes();
            pool.add(10, &[&class, &typed])
        });
        (pool.throwable, pool.stack_map) =
            (pool.class("java/lang/Throwable"), u16::from_be_bytes(pool.text("StackMapTable")));
        pool
    }
}

fn constants<'a>(bytes: &mut Bytes<'a>) -> Option<Vec<&'a [u8]>> {
    let (count, mut all) = (usize::from(bytes.big_u16()?), vec![&[][..]]);
    while all.len() < count {
        let length = match bytes.u8()? {
            1 => bytes.big_u16()?.into(),
            7 | 8 | 16 | 19 | 20 => 2,
            15 => 3,
            3 | 4 | 9..=12 | 17 | 18 => 4,
            // A long or a double takes two places.
            5 | 6 => {
                all.push(&[]);
                8
            }
            _ => return None,
        };
        all.push(bytes.take(length)?);
    }
    Some(all)
}

impl<'a> Class<'a> {
    pub(super) fn parse(file: &'a [u8]) -> Option<Self> {
        let mut bytes = Bytes(file.strip_prefix(b"\xca\xfe\xba\xbe")?);
        let (_minor, version, constants) = (bytes.big_u16()?, bytes.big_u16()?, constants(&mut bytes)?);
        let constants_end = file.len() - bytes.0.len();
        let mut class = Self { name: String::new(), file, version, constants, constants_end, methods: Vec::new() };
        let [_access, this, _parent, interfaces] = [(); 4].map(|()| bytes.big_u16());
        class.name = class.text(Bytes(class.constants.get(usize::from(this?))?).big_u16()?)?;
        bytes.take(2 * usize::from(interfaces?))?;
        for _field in 0..bytes.big_u16()? {
            bytes.take(6).and_then(|_| attributes(&mut bytes))?;
        }
        for _ in 0..bytes.big_u16()? {
            let [access, name, _signature] = [(); 3].map(|()| bytes.big_u16());
            let code =
                attributes(&mut bytes)?.into_iter().find(|&(name, _)| class.is(name, "Code")).map(|(_, code)| {
                    let start = code.as_ptr().addr() - file.as_ptr().addr();
                    (code, start - 4..start + code.len())
                });
            class.methods.push(Method { name: class.text(name?)?, access: access?, code });
        }
        // A bridge only passes a call on to a method of the same name.
        class
            .methods
            .retain(|method| method.access & BRIDGE == 0 && (method.code.is_some() || method.access & NATIVE != 0));
        Some(class)
    }

    fn text(&self, index: u16) -> Option<String> {
        cesu8::from_java_cesu8(self.constants.get(usize::from(index))?).ok().map(String::from)
    }

    fn is(&self, index: u16, text: &str) -> bool {
        self.constants.get(usize::from(index)) == Some(&text.as_bytes())
    }

    /// The name of each method that can be called.
    pub(super) fn methods(&self) -> impl Iterator<Item = &str> {
        self.methods.iter().map(|method| method.name.as_str())
    }

    fn has_room(&self) -> bool {
        self.constants.len() + SHARED_CONSTANTS + self.methods.len() < usize::from(u16::MAX)
    }

    /// Why the methods of this name cannot all have probes.
    pub(super) fn obstacle(&self, name: &str) -> Option<&'static str> {
        self.methods.iter().filter(|method| method.name == name).find_map(|method| match method.code {
            None => Some("it is a native method"),
            Some(_) if !self.has_room() => Some("its class has no room for more constants"),
            Some((bytes, _)) => code::with_probes(self, bytes, name, &Pool::default(), 0)
                .is_none()
                .then_some("it is too long for probes"),
        })
    }

    /// The file with probes in each method that `argument` gives an argument for.
    pub(super) fn with_probes(&self, argument: impl Fn(&str) -> Option<u32>) -> Option<Vec<u8>> {
        let mut pool = Pool::new(self.has_room().then_some(self.constants.len() as u16)?);
        let (mut rest, mut copied) = (Vec::new(), self.constants_end);
        for Method { name, code, .. } in &self.methods {
            let Some(((bytes, place), argument)) = code.as_ref().and_then(|code| Some((code, argument(name)?))) else {
                continue;
            };
            let constant = pool.add(3, &[&argument.to_be_bytes()]);
            let changed = code::with_probes(self, bytes, name, &pool, constant)?;
            rest.extend([&self.file[copied..place.start], &(changed.len() as u32).to_be_bytes(), &changed].concat());
            copied = place.end;
        }
        Some(
            [
                &self.file[..8],
                &pool.next.to_be_bytes(),
                &self.file[10..self.constants_end],
                &pool.bytes,
                &rest,
                &self.file[copied..],
            ]
            .concat(),
        )
    }
}

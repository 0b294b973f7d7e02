//! Splits Intel syntax into mnemonics and operands. There are no directives, macros or symbols other than labels.

use iced_x86::Register;

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Address {
    pub base: Register,
    pub index: Register,
    pub scale: u32,
    pub displacement: i64,
    /// From `qword ptr` and the like.
    pub bytes: Option<usize>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Operand {
    Register(Register),
    Memory(Address),
    Number(i128),
    /// The position of the instruction that follows the label.
    Label(usize),
}

#[derive(Debug, Default, PartialEq)]
pub struct Statement<'a> {
    pub prefix: Option<&'a str>,
    pub mnemonic: &'a str,
    pub operands: Vec<Operand>,
    /// AVX-512's `{k1}` and `{z}`.
    pub mask: Register,
    pub zeroing: bool,
}

const PREFIXES: [&str; 6] = ["lock", "rep", "repe", "repz", "repne", "repnz"];
const SIZES: [(&str, usize); 8] = [
    ("byte", 1),
    ("word", 2),
    ("dword", 4),
    ("qword", 8),
    ("oword", 16),
    ("xmmword", 16),
    ("ymmword", 32),
    ("zmmword", 64),
];

/// The name that people write for one of iced's registers, mnemonics or features.
pub fn name(item: impl std::fmt::Debug) -> String {
    format!("{item:?}").to_lowercase()
}

fn register(word: &str) -> Option<Register> {
    // iced calls `r8b` `r8l`.
    let numbered = word.strip_suffix('b').filter(|stem| stem.starts_with('r')).map(|stem| format!("{stem}l"));
    let word = numbered.as_deref().unwrap_or(word);
    let is_usable = |it: &Register| it.is_gpr() || it.is_vector_register() || it.is_k() || it.is_mm();
    Register::values().filter(is_usable).find(|&register| name(register) == word)
}

fn number(word: &str) -> Option<i128> {
    let (sign, word) = word.strip_prefix('-').map_or((1, word), |rest| (-1, rest.trim_start()));
    word.starts_with(|first: char| first.is_ascii_digit()).then_some(())?;
    let (digits, radix) = (word.strip_prefix("0x").or(word.strip_suffix('h')).map(|digits| (digits, 16)))
        .or(word.strip_prefix("0b").map(|digits| (digits, 2)))
        .unwrap_or((word, 10));
    Some(sign * i128::from(u64::from_str_radix(digits, radix).ok()?))
}

fn address(size: &str, inside: &str) -> Result<Address, String> {
    let size = size.trim().trim_end_matches("ptr").trim_end();
    let bytes = SIZES.iter().find(|(name, _)| *name == size).map(|&(_, bytes)| bytes);
    if bytes.is_none() && !size.is_empty() {
        return Err(format!("`{size}` is not a size such as `qword ptr`; segments and symbols are not supported"));
    }
    let mut address = Address { bytes, scale: 1, ..Address::default() };
    let wrong = || format!("`[{inside}]` is not an address of the form [base + index*scale + number]");
    let terms = inside.trim().replace('-', "+-");
    for term in terms.strip_prefix('+').unwrap_or(&terms).split('+').map(str::trim) {
        if let Some(number) = number(term) {
            let sum = i32::try_from(number + i128::from(address.displacement));
            address.displacement = sum.map_err(|_| "the displacement does not fit in 32 bits")?.into();
        } else if let Some(base) = register(term).filter(|it| it.is_gpr() && address.base == Register::None) {
            address.base = base;
        } else {
            let (left, right) = term.split_once('*').map_or((term, "1"), |(left, right)| (left.trim(), right.trim()));
            let scaled = register(left).zip(number(right)).or(register(right).zip(number(left)));
            let (index, scale) = scaled
                .filter(|(_, scale)| [1, 2, 4, 8].contains(scale) && address.index == Register::None)
                .ok_or_else(wrong)?;
            (address.index, address.scale) = (index, scale as u32);
        }
    }
    Ok(address)
}

fn operand(text: &str, labels: &[(&str, usize)]) -> Result<Operand, String> {
    if let Some((size, inside)) = text.strip_suffix(']').and_then(|text| text.split_once('[')) {
        return address(size, inside).map(Operand::Memory);
    }
    let label = || labels.iter().find(|(name, _)| *name == text).map(|&(_, at)| Operand::Label(at));
    register(text).map(Operand::Register).or(number(text).map(Operand::Number)).or_else(label).ok_or_else(|| match text
        .chars()
        .next()
    {
        None => "an operand is missing".into(),
        Some('%' | '$') => "use Intel syntax, as in `add rax, 1`".into(),
        _ => format!("`{text}` is not a general or vector register, a number, an address or a label"),
    })
}

fn first_word(text: &str) -> (&str, &str) {
    text.split_once(char::is_whitespace).map_or((text, ""), |(word, rest)| (word, rest.trim_start()))
}

/// Parses one instruction, in lower case.
pub fn statement<'a>(text: &'a str, labels: &[(&str, usize)]) -> Result<Statement<'a>, String> {
    let mut statement = Statement::default();
    let (mut word, mut rest) = first_word(text);
    if PREFIXES.contains(&word) && !rest.is_empty() {
        statement.prefix = Some(word);
        (word, rest) = first_word(rest);
    }
    statement.mnemonic = word;
    for text in rest.split(',').filter(|_| !rest.is_empty()) {
        let mut parts = text.split('{').map(str::trim);
        statement.operands.push(operand(parts.next().unwrap_or_default(), labels)?);
        for part in parts {
            match part.strip_suffix('}').map(|inside| (inside, register(inside))) {
                Some(("z", _)) => statement.zeroing = true,
                Some((_, Some(mask))) if mask.is_k() && mask != Register::K0 => statement.mask = mask,
                _ => return Err(format!("`{{{part}` is not supported: only {{k1}} to {{k7}}, and {{z}}")),
            }
        }
    }
    Ok(statement)
}

/// The instructions' texts, and each label with the position of the instruction after it.
pub fn split(text: &str) -> (Vec<&str>, Vec<(&str, usize)>) {
    let (mut instructions, mut labels) = (Vec::new(), Vec::new());
    let is_label = |word: &str| !word.is_empty() && word.chars().all(|it| it.is_alphanumeric() || "_.".contains(it));
    let lines = text.lines().map(|line| line.split('#').next().unwrap_or_default());
    for mut part in lines.flat_map(|line| line.split(';')).map(str::trim) {
        while let Some((label, rest)) = part.split_once(':').filter(|(label, _)| is_label(label)) {
            labels.push((label, instructions.len()));
            part = rest.trim_start();
        }
        instructions.extend(Some(part).filter(|part| !part.is_empty()));
    }
    (instructions, labels)
}

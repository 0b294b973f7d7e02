//! Names as C# programmers write them, from those that the compiler and the runtime make up.

use std::sync::LazyLock;

use regex::{Captures, Regex};
use whyslow_profile::{Frame, Shape};

use crate::Awaited;

/// How the names start of what is not the user's: the framework, and common dependencies.
pub const LIBRARY: &[&str] = &[
    "[",
    "System.",
    "Internal.",
    "Interop.",
    "Microsoft.AspNetCore.",
    "Microsoft.Extensions.",
    "Microsoft.Win32.",
    "Microsoft.EntityFrameworkCore.",
    "Microsoft.Data.",
    "Microsoft.FSharp.",
    "Newtonsoft.",
    "Npgsql.",
    "Serilog.",
    "Grpc.",
    "Google.Protobuf.",
    "Dapper.",
    "Xunit.",
    "NUnit.",
    "BenchmarkDotNet.",
];

const ALIASES: [(&str, &str); 11] = [
    ("__Canon", "T"),
    ("Boolean", "bool"),
    ("Byte", "byte"),
    ("Char", "char"),
    ("Double", "double"),
    ("Int16", "short"),
    ("Int32", "int"),
    ("Int64", "long"),
    ("Single", "float"),
    ("UInt16", "ushort"),
    ("UInt32", "uint"),
];

fn pattern(text: &str) -> Regex {
    Regex::new(text).expect("the patterns are valid")
}

/// A type. Its generic arguments lose their namespaces.
pub(super) fn of_type(name: &str) -> String {
    static ARITY: LazyLock<Regex> = LazyLock::new(|| pattern(r"`\d+"));
    static PATH: LazyLock<Regex> = LazyLock::new(|| pattern(r"(^|[\[,])((?:\w+\.)+)(\w+)"));
    static ARGUMENTS: LazyLock<Regex> = LazyLock::new(|| pattern(r"\[,*\]|[\[\],+]"));
    let name = ARITY.replace_all(name, "");
    let name = PATH.replace_all(&name, |it: &Captures<'_>| {
        let is_element = it.get_match().start() > 0 || name[it.get_match().end()..].starts_with("[]");
        match ALIASES.iter().find(|alias| alias.0 == &it[3] && &it[2] == "System." && is_element) {
            Some((_, alias)) => format!("{}{alias}", &it[1]),
            None if it[1].is_empty() => it[0].to_owned(),
            None => format!("{}{}", &it[1], &it[3]),
        }
    });
    let respell = |it: &Captures<'_>| {
        [("[", "<"), ("]", ">"), (",", ", "), ("+", ".")]
            .iter()
            .find(|pair| pair.0 == &it[0])
            .map_or(&it[0], |pair| pair.1)
            .to_owned()
    };
    ARGUMENTS.replace_all(&name, respell).into_owned()
}

/// A method. The body of an async method or an iterator goes by that method's name, and a lambda by the one that has it.
pub(super) fn method(class: &str, name: &str) -> String {
    static STATE_MACHINE: LazyLock<Regex> =
        LazyLock::new(|| pattern(r"^([^\[]*)\+<([^\[]*)>d(?:__\d+)?(?:`\d+)?(\[.*)?$"));
    static CLOSURE: LazyLock<Regex> = LazyLock::new(|| pattern(r"\+<>c\w*"));
    static INNER: LazyLock<Regex> = LazyLock::new(|| pattern(r"^<(.+)>(?:b__.*|g__(\w+)\|.*|(\$))$"));
    if class == "dynamicClass" || class.starts_with("ILStubClass") || name.starts_with("IL_STUB_") {
        return helper(name);
    }
    let (class, mut name) = match STATE_MACHINE.captures(class).filter(|_| name == "MoveNext") {
        Some(it) => (it[1].to_owned() + it.get(3).map_or("", |it| it.as_str()), it[2].to_owned()),
        None => (class.to_owned(), name.to_owned()),
    };
    let (class, mut inner) = (of_type(&CLOSURE.replace_all(&class, "")), String::new());
    while let Some(it) = INNER.captures(&name) {
        let part = it.get(2).map_or(if it.get(3).is_some() { String::new() } else { ".lambda".into() }, |it| {
            format!(".{}", it.as_str())
        });
        (inner, name) = (part + &inner, it[1].to_owned());
    }
    let name = match name.as_str() {
        ".ctor" => class.split('<').next().and_then(|path| path.rsplit('.').next()).unwrap_or("new"),
        ".cctor" => "static",
        name => name,
    };
    format!("{class}.{name}{inner}")
}

/// Code that the runtime generates for itself.
pub(super) fn helper(name: &str) -> String {
    let is_dispatch = ["ResolveStub", "DispatchStub", "VTableCallStub"].iter().any(|part| name.contains(part));
    if is_dispatch { Frame::DISPATCH.into() } else { format!("[runtime stub {}]", name.trim_start_matches('@')) }
}

/// What a thread waits for while it is blocked below this method.
pub(super) fn awaited(method: &str) -> Option<Awaited> {
    let rest = method.strip_prefix("System.Threading.")?;
    let is_any = |starts: &[&str]| starts.iter().any(|start| rest.starts_with(start));
    match () {
        () if is_any(&["Thread.Sleep"]) => Some(Awaited::Sleep),
        () if is_any(&["Thread.Join"]) => Some(Awaited::unnamed(Shape::Join, true)),
        () if is_any(&["Monitor.Enter", "Monitor.TryEnter", "Monitor.ReliableEnter", "Lock.TryEnterSlow"]) => {
            Some(Awaited::unnamed(Shape::Lock, false))
        }
        () if is_any(&["ReaderWriterLockSlim.", "SemaphoreSlim.Wait"]) => {
            let shape = if rest.starts_with('S') { Shape::Semaphore } else { Shape::Lock };
            Some(Awaited::Object {
                shape,
                address: 0,
                name: rest.split('.').next().map(String::from),
                owner: None,
                timed: true,
            })
        }
        () if is_any(&["Thread.PollGC"]) => Some(Awaited::unnamed(Shape::Runtime, true)),
        () => None,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn names_read_as_in_source() {
        for (class, name, readable) in [
            ("App.Feed+<ReadAsync>d__3", "MoveNext", "App.Feed.ReadAsync"),
            ("App.Feed+<>c__DisplayClass14_0", "<Lock>b__0", "App.Feed.Lock.lambda"),
            ("App.Feed+<>c+<<Run>b__2_0>d", "MoveNext", "App.Feed.Run.lambda"),
            ("Program", "<<Main>$>g__Parse|0_1", "Program.Main.Parse"),
            ("App.Cache`2+Entry[System.__Canon,System.Int32]", ".ctor", "App.Cache.Entry<T, int>.Entry"),
            ("System.Int32", "ToString", "System.Int32.ToString"),
        ] {
            assert_eq!(method(class, name), readable);
        }
        assert_eq!(
            of_type("System.Collections.Generic.List`1[App.Shot[]][,]"),
            "System.Collections.Generic.List<Shot[]>[,]"
        );
        assert_eq!(of_type("System.Byte[]"), "byte[]");
    }
}

//! What kind of thing an allocation is for. That of a native one shows in the library functions that made it.

use whyslow_profile::{Frame, HeapSite, StackId};

use crate::Analysis;

/// How a function's name starts or what it contains, the type that it allocates for, and how many of its generic
/// arguments name that type.
const OWNERS: &[(&str, &str, usize)] = &[
    ("std::make_unique<", "make_unique", 1),
    ("std::make_shared<", "make_shared", 1),
    ("std::vector<", "std::vector", 1),
    ("std::deque<", "std::deque", 1),
    ("std::list<", "std::list", 1),
    ("std::map<", "std::map", 2),
    ("std::set<", "std::set", 1),
    ("std::unordered_map<", "std::unordered_map", 2),
    ("std::unordered_set<", "std::unordered_set", 1),
    ("std::basic_string<char,", "std::string", 0),
    ("alloc::string::", "String", 0),
    ("alloc::fmt::format", "String", 0),
    ("alloc::boxed::Box<", "Box", 1),
    ("alloc::sync::Arc<", "Arc", 1),
    ("alloc::rc::Rc<", "Rc", 1),
    ("alloc::collections::vec_deque::VecDeque<", "VecDeque", 1),
    ("alloc::collections::btree::map::BTreeMap<", "BTreeMap", 2),
    ("hashbrown::map::HashMap<", "HashMap", 2),
    ("alloc::vec::Vec<", "Vec", 1),
    ("alloc::raw_vec::RawVec<", "Vec", 1),
];

/// The arguments of the first generic in `name`.
fn arguments(name: &str) -> Vec<&str> {
    let Some((_, list)) = name.split_once('<') else { return Vec::new() };
    let (mut depth, mut start, mut found) = (0, 0, Vec::new());
    for (at, character) in list.char_indices() {
        match character {
            '<' | '(' | '[' => depth += 1,
            '>' if list[..at].ends_with('-') => {}
            '>' | ',' if depth == 0 => {
                found.push(list[start..at].trim());
                start = at + 1;
                if character == '>' {
                    break;
                }
            }
            '>' | ')' | ']' => depth -= 1,
            _ => {}
        }
    }
    found
}

/// `instance` is a Rust function's name with its real arguments, which legacy symbols lack.
fn owner(function: &str, instance: Option<&str>) -> Option<(String, bool)> {
    let function = function.trim_start_matches('<').replace("__cxx11::", "").replace("__1::", "");
    let &(_, owner, count) = OWNERS.iter().find(|(start, ..)| function.starts_with(start))?;
    let arguments = arguments(instance.unwrap_or(&function));
    let arguments = arguments
        .get(..count)
        .filter(|arguments| arguments.iter().all(|argument| !matches!(*argument, "T" | "K" | "V")));
    let readable = |list: &[&str]| {
        list.join(", ").replace("std::basic_string<char, std::char_traits<char>, std::allocator<char> >", "std::string")
    };
    Some(match arguments {
        Some([]) => (owner.to_owned(), true),
        Some(arguments) => (format!("{owner}<{}>", readable(arguments)), true),
        None => (owner.to_owned(), false),
    })
}

fn size_class(class: u8) -> String {
    match class {
        ..10 => format!("up to {} B", 1 << class),
        10..20 => format!("up to {} KiB", 1 << (class - 10)),
        _ => format!("up to {} MiB", 1u128 << (class.min(64) - 20)),
    }
}

impl Analysis<'_> {
    /// The type of a managed object, from the stack of its allocation.
    pub(crate) fn object_type(&self, stack: StackId) -> Option<&str> {
        let Frame::Named(named) = &self.profile.frames[self.profile.stacks.split(stack)?.1] else { return None };
        named.function.strip_prefix(Frame::NEW)?.strip_suffix(']')
    }

    /// Whether a runtime has reported its objects. Otherwise its native allocations are all there is to see of them.
    pub(crate) fn has_objects(&self) -> bool {
        self.profile.heap.iter().any(|entry| self.object_type(entry.site.stack).is_some())
    }

    /// The type that a site allocates: that of the innermost container or smart pointer that names its contents, since a
    /// vector of strings allocates both. Failing that, a size class.
    pub(crate) fn allocated_type(&self, site: &HeapSite) -> String {
        if let Some(name) = self.object_type(site.stack) {
            return name.into();
        }
        if site.is_mapping {
            return "mmap".into();
        }
        let mut found: Option<(String, bool)> = None;
        'stack: for frame in self.profile.stacks.frames(site.stack) {
            let Frame::Code { module, address } = self.profile.frames[frame] else { continue };
            let Some((symbols, innermost)) =
                self.profile.symbols.get(&module).and_then(|symbols| Some((symbols, symbols.locate(address)?)))
            else {
                continue;
            };
            for (location, &line) in symbols.inline_chain(innermost).zip(self.names.of(frame).iter().rev()) {
                if self.ownership().is_own(line) {
                    break 'stack;
                }
                let instance = location.instance.map(|instance| symbols.instances[instance].as_str());
                let Some(outer) = owner(&symbols.functions[location.function].name, instance) else { continue };
                // Rust builds its strings and its deques on `Vec`.
                let wraps = |inner: &str| {
                    (inner == "Vec<u8>" || inner == "Vec") && outer.0 == "String"
                        || inner.starts_with("Vec") && outer.0.starts_with("VecDeque")
                };
                if found.as_ref().is_none_or(|(inner, is_whole)| {
                    wraps(inner) || (!is_whole && outer.1 && outer.0.starts_with(inner.as_str()))
                }) {
                    found = Some(outer);
                }
            }
        }
        found.map_or_else(|| size_class(site.size_class), |(name, _)| name)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn containers_are_named_with_their_contents() {
        for (function, instance, expected) in [
            (
                "std::vector<std::pair<int, int>, std::allocator<int> >::reserve(unsigned long)",
                None,
                "std::vector<std::pair<int, int>>",
            ),
            ("std::make_unique<Node, int>(int&&)", None, "make_unique<Node>"),
            (
                "alloc::raw_vec::RawVec<T,A>::grow_one",
                Some("grow_one<app::Shot, alloc::alloc::Global>"),
                "Vec<app::Shot>",
            ),
            ("alloc::raw_vec::RawVec<T,A>::grow_one", None, "Vec"),
            ("<alloc::boxed::Box<fn() -> u8>>::new", None, "Box<fn() -> u8>"),
        ] {
            assert_eq!(owner(function, instance).unwrap().0, expected);
        }
        assert_eq!(owner("std::sort<std::vector<int> >()", None), None);
    }
}

//! Every frame as functions and lines, with inlined calls spelled out.

use std::borrow::Cow;
use std::ops::Range;

use indexmap::IndexSet;
use rustc_hash::{FxBuildHasher, FxHashMap};

use crate::{Frame, FrameId, FunctionId, Id, ModuleId, ModuleKind, NameId, Profile, SiteId, StackEnd, StackId, Table};

/// A function. Two with the same name are distinct if they are in different modules, or static in different files.
#[derive(Clone, Debug, PartialEq)]
pub struct Name<'a> {
    /// Its name.
    pub function: Cow<'a, str>,
    /// Its module.
    pub module: Option<ModuleId>,
    /// False for `module+0xstart`, and for a stand-in such as `[kernel]`.
    pub is_real: bool,
}

/// A line of a function.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Site<'a> {
    /// The function.
    pub name: NameId,
    /// The line's file.
    pub file: Option<&'a str>,
    /// The line.
    pub line: Option<u32>,
}

#[derive(PartialEq, Eq, Hash)]
enum Identity<'a> {
    Symbol(ModuleId, FunctionId),
    Unresolved(ModuleId),
    Given(&'a str, Option<ModuleId>, Option<&'a str>),
}

/// The functions and lines of a profile's frames.
pub struct Names<'a> {
    /// The functions.
    pub functions: Table<NameId, Name<'a>>,
    /// The lines.
    pub sites: Table<SiteId, Site<'a>>,
    profile: &'a Profile,
    chains: Vec<SiteId>,
    frames: Table<FrameId, Range<usize>>,
}

fn unresolved(profile: &Profile, id: ModuleId) -> Name<'static> {
    let module = &profile.modules[id];
    let function = match module.kind {
        ModuleKind::Kernel => Frame::KERNEL.into(),
        ModuleKind::Anonymous => "[generated code]".into(),
        _ => format!("[unknown in {}]", module.name()).into(),
    };
    Name { function, module: Some(id), is_real: false }
}

impl<'a> Names<'a> {
    /// Resolves every frame.
    pub fn new(profile: &'a Profile) -> Self {
        let mut functions = Table::default();
        let mut identities = FxHashMap::default();
        let mut sites: IndexSet<Site<'a>, FxBuildHasher> = IndexSet::default();
        let mut chains = Vec::new();
        let frames = profile.frames.map(|frame| {
            let start = chains.len();
            let mut add = |identity, name: &dyn Fn() -> Name<'a>, file, line| {
                let name = *identities.entry(identity).or_insert_with(|| functions.push(name()));
                chains.push(SiteId::at(sites.insert_full(Site { name, file, line }).0));
            };
            match frame {
                Frame::Named(named) => {
                    let (function, module, file) = (named.function.as_str(), named.module, named.file.as_deref());
                    let identity = match module {
                        Some(kernel) if function == Frame::KERNEL => Identity::Unresolved(kernel),
                        _ => Identity::Given(function, module, file),
                    };
                    let is_real = !(function.starts_with('[') && function.ends_with(']'));
                    add(identity, &|| Name { function: function.into(), module, is_real }, file, named.line);
                }
                &Frame::Code { module, address } => {
                    match profile.symbols.get(&module).and_then(|symbols| Some((symbols, symbols.locate(address)?))) {
                        None => add(Identity::Unresolved(module), &|| unresolved(profile, module), None, None),
                        Some((symbols, innermost)) => symbols.inline_chain(innermost).for_each(|location| {
                            let function = &symbols.functions[location.function];
                            let name = || Name {
                                function: (&function.name).into(),
                                module: Some(module),
                                is_real: function.named,
                            };
                            let file = location.file.map(|file| symbols.files[file].as_str());
                            add(Identity::Symbol(module, location.function), &name, file, location.line);
                        }),
                    }
                }
            }
            chains[start..].reverse();
            start..chains.len()
        });
        Self { functions, sites: sites.into_iter().collect(), profile, chains, frames }
    }

    /// A frame's lines: that of the function itself, then those of what is inlined into it. There is at least one.
    pub fn of(&self, frame: FrameId) -> &[SiteId] {
        &self.chains[self.frames[frame].clone()]
    }

    /// A stack's lines, innermost first.
    pub fn outward(&self, stack: StackId) -> impl Iterator<Item = SiteId> + '_ {
        self.profile.stacks.frames(stack).flat_map(|frame| self.of(frame).iter().rev().copied())
    }

    /// The function that a line is in.
    pub fn name(&self, site: SiteId) -> &Name<'a> {
        &self.functions[self.sites[site].name]
    }

    /// What to show as the outermost caller of a stack that did not end well, so that it has no false root.
    pub fn root_marker(&self, stack: StackId) -> Option<&'static str> {
        let stacks = &self.profile.stacks;
        let is_stand_in = |(caller, frame)| {
            stacks.split(caller).is_none()
                && !self.name(self.of(frame)[0]).is_real
                && matches!(self.profile.frames[frame], Frame::Named(_))
        };
        match stacks.end(stack) {
            StackEnd::Cut if !stacks.split(stack).is_some_and(is_stand_in) => Some(Frame::CUT),
            StackEnd::Guessed => Some(Frame::GUESSED),
            _ => None,
        }
    }
}

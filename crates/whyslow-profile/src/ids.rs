//! Typed indices, so that an id of one table cannot be used on another.

use std::marker::PhantomData;
use std::ops::{Index, IndexMut};

use serde::{Deserialize, Serialize};

/// A position in a [`Table`].
pub trait Id: Copy {
    /// The id of the entry at `index`.
    fn at(index: usize) -> Self;
    /// The entry's position.
    fn index(self) -> usize;
}

macro_rules! ids {
    ($($(#[$doc:meta])* $name:ident($width:ty);)*) => {$(
        $(#[$doc])*
        #[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
        pub struct $name(pub $width);

        impl Id for $name {
            fn at(index: usize) -> Self {
                Self(index as $width)
            }

            fn index(self) -> usize {
                self.0 as usize
            }
        }
    )*};
}

ids! {
    /// An executable, a library or another container of code.
    ModuleId(u32);
    /// One place in code.
    FrameId(u32);
    /// A node of the stack tree: a frame and all of its callers.
    StackId(u32);
    /// A process. It survives `exec`, and a reused pid gets a new one.
    ProcessId(u32);
    /// A thread. A reused tid gets a new one.
    ThreadId(u32);
    /// A place and an object that a thread was blocked at and on.
    WaitId(u32);
    /// What a sample counts.
    EventId(u16);
    /// A function, within one module's symbols.
    FunctionId(u32);
    /// An instance of a generic function, within one module's symbols.
    InstanceId(u32);
    /// A source file, within one module's symbols.
    FileId(u32);
    /// A line of a function and the calls that it is inlined through, within one module's symbols.
    LocationId(u32);
    /// A function, among all of a profile's.
    NameId(u32);
    /// A line of a function, among all of a profile's.
    SiteId(u32);
}

/// A list that is indexed by one kind of id.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(transparent)]
pub struct Table<I, T> {
    entries: Vec<T>,
    #[serde(skip)]
    id: PhantomData<I>,
}

impl<I, T> Default for Table<I, T> {
    fn default() -> Self {
        Self { entries: Vec::new(), id: PhantomData }
    }
}

impl<I: Id, T> Table<I, T> {
    /// Appends an entry.
    pub fn push(&mut self, entry: T) -> I {
        self.entries.push(entry);
        I::at(self.entries.len() - 1)
    }

    /// The number of entries.
    pub fn len(&self) -> usize {
        self.entries.len()
    }

    /// Whether there is no entry.
    pub fn is_empty(&self) -> bool {
        self.entries.is_empty()
    }

    /// Whether `id` names an entry.
    pub fn has(&self, id: I) -> bool {
        id.index() < self.entries.len()
    }

    /// The entries with their ids, in order.
    pub fn iter(&self) -> impl DoubleEndedIterator<Item = (I, &T)> {
        self.entries.iter().enumerate().map(|(index, entry)| (I::at(index), entry))
    }

    /// The entries, in order.
    pub fn values(&self) -> std::slice::Iter<'_, T> {
        self.entries.iter()
    }

    /// A table of `length` copies of `entry`.
    pub fn filled(length: usize, entry: T) -> Self
    where
        T: Clone,
    {
        Self { entries: vec![entry; length], id: PhantomData }
    }

    /// A table with the same ids and other entries.
    pub fn map<'a, U>(&'a self, convert: impl FnMut(&'a T) -> U) -> Table<I, U> {
        self.entries.iter().map(convert).collect()
    }
}

impl<I, T> FromIterator<T> for Table<I, T> {
    fn from_iter<S: IntoIterator<Item = T>>(entries: S) -> Self {
        Self { entries: entries.into_iter().collect(), id: PhantomData }
    }
}

impl<I, T> Extend<T> for Table<I, T> {
    fn extend<S: IntoIterator<Item = T>>(&mut self, entries: S) {
        self.entries.extend(entries);
    }
}

impl<I: Id, T> Index<I> for Table<I, T> {
    type Output = T;

    fn index(&self, id: I) -> &T {
        &self.entries[id.index()]
    }
}

impl<I: Id, T> IndexMut<I> for Table<I, T> {
    fn index_mut(&mut self, id: I) -> &mut T {
        &mut self.entries[id.index()]
    }
}

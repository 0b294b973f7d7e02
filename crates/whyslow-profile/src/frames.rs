//! Modules, and the places in them that stacks are made of.

use serde::{Deserialize, Serialize};

use crate::ModuleId;

/// What holds a module's code.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum ModuleKind {
    /// The program that a process runs.
    Executable,
    /// A shared library.
    Library,
    /// The library that the kernel maps into every process.
    Vdso,
    /// The kernel and its modules.
    Kernel,
    /// Code without a file, such as a JIT compiler's output.
    Anonymous,
    /// A file that could not be read while recording. Its addresses are file offsets.
    Unreadable,
}

/// A container of code, with enough identity to tell it from a rebuilt file at the same path.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Module {
    /// What holds the code.
    pub kind: ModuleKind,
    /// The path as the target saw it, or a name in brackets. Paths need not be UTF-8.
    pub path: Vec<u8>,
    /// The linker's build id, or the boot's id for a kernel. Empty if there is none.
    pub build_id: Vec<u8>,
    /// The file's length. With `modified`, it identifies a file that has no build id.
    pub size: u64,
    /// When the file last changed, in nanoseconds since 1970.
    pub modified: i64,
}

impl Module {
    /// A module that has no file.
    pub fn without_file(kind: ModuleKind, name: &[u8]) -> Self {
        Self { kind, path: name.to_vec(), build_id: Vec::new(), size: 0, modified: 0 }
    }

    /// The last part of the path.
    pub fn name(&self) -> String {
        String::from_utf8_lossy(self.path.rsplit(|&byte| byte == b'/').next().unwrap_or_default()).into_owned()
    }
}

/// One place in code.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum Frame {
    /// Machine code, named by the module's [`Symbols`](crate::Symbols).
    Code {
        /// The module that holds it.
        module: ModuleId,
        /// The address as the module's own headers count. For a caller it is the return address less one, which lies
        /// inside the call.
        address: u64,
    },
    /// A frame that arrives with its name: from a runtime, from an import, or standing in for code that is unseen.
    Named(Box<NamedFrame>),
}

/// See [`Frame::Named`].
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct NamedFrame {
    /// The function's name. Stand-ins are in square brackets.
    pub function: String,
    /// The module that it belongs to.
    pub module: Option<ModuleId>,
    /// The source file.
    pub file: Option<String>,
    /// The line in `file`.
    pub line: Option<u32>,
}

impl Frame {
    /// Stands for kernel code whose own frames were withheld.
    pub const KERNEL: &str = "[kernel]";
    /// Code that is in no known mapping.
    pub const UNKNOWN: &str = "[unknown]";
    /// What is shown above a stack that was cut short.
    pub const CUT: &str = "[cut]";
    /// And above one that was guessed.
    pub const GUESSED: &str = "[guessed]";
    /// Ends the name of a stand-in for CPU time that was measured, but that no sample fell into.
    pub const UNSAMPLED: &str = ": too short to sample]";

    /// Stands for the stack of waits that ended before they could be looked at.
    pub const UNCAUGHT: &str = "[wait not caught]";
    /// Stands for the stack of a thread that is runnable.
    pub const QUEUED: &str = "[queued for a core]";

    /// Stands for the work of the library that records allocations and calls.
    pub const AGENT: &str = "[whyslow's agent]";

    /// Stands for a runtime's code that finds the target of a virtual call.
    pub const DISPATCH: &str = "[virtual call]";
    /// Starts the name of the frame that ends the stack of a managed object. Its type and `]` follow.
    pub const NEW: &str = "[new ";

    /// A frame that has only a name.
    pub fn named(function: &str, module: Option<ModuleId>) -> Self {
        Self::Named(Box::new(NamedFrame { function: function.to_owned(), module, ..NamedFrame::default() }))
    }

    /// The module that the frame belongs to.
    pub fn module(&self) -> Option<ModuleId> {
        match self {
            Self::Code { module, .. } => Some(*module),
            Self::Named(named) => named.module,
        }
    }
}

//! Turns observations of a target into the model: address spaces over time, unwound stacks, and symbols.
//!
//! Observations are plain values, so a live recording, a test and a benchmark all take the same path. Nothing here
//! opens an event or stops a thread.

mod images;
mod kernel_time;
mod life;
mod live;
mod observation;
mod operands;
mod queue;
mod repeats;
mod replay;
mod space;
mod stacks;
mod symbolise;
mod tasks;

pub use images::Provenance;
pub use live::{Live, Namer, Window};
pub use observation::{Account, Blocked, Capture, Counted, Heap, HeapNews, Marked, Observation, Origin, Traced, What};
pub use queue::Queue;
pub use replay::{Replay, Settings, Ticks};
pub use symbolise::symbolise_unfinished;

/// How the name of the agent's file starts.
pub const AGENT_FILE_PREFIX: &str = "whyslow-agent-";
/// What keeps the agent out of a program, to follow "the program".
pub const AGENT_OBSTACLES: &str = "is static, setuid, 32-bit or under `ulimit -v`, runs as another user or in a container, \
                                   or was started without LD_PRELOAD";

/// A page-fault sample is taken once in this many faults. They then cost a fault-bound program about as much as timer
/// samples do. A prime, so as not to keep step with a loop over pages.
pub const FAULTS_PER_SAMPLE: u64 = 509;

//! Lets a program profile itself while it runs, as AMD's Lightweight Profiling did: each thread has events written to a
//! ring in its own memory, and reads them back when it likes. It needs no recorder, no root and no signal handler.
//!
//! ```
//! use whyslow_lwp::{self as lwp, Config, Recent};
//!
//! const DIVISOR: u32 = 0;
//! let mut reader = Config::new().values(10).enable()?;
//! for nth in 0..1000 {
//!     lwp::value(DIVISOR, if nth < 900 { 7 } else { nth });
//! }
//! let mut recent = Recent::new(1000);
//! reader.drain(|record| recent.add(record));
//! let common = recent.commonest(DIVISOR)[0];
//! assert_eq!((common.value, common.share), (7, 0.9));
//! # Ok::<(), std::io::Error>(())
//! ```
//!
//! | LWP | here |
//! |---|---|
//! | `LLWPCB` | [`Config::enable`], [`disable`] |
//! | `SLWPCB` | [`Reader::drain`] |
//! | `LWPINS` | [`insert`] |
//! | `LWPVAL` | [`value`] |
//!
//! A full ring drops events and counts them; nothing here blocks but [`Reader::wait`]. In the child of a `fork`
//! profiling is off, and readers and counters from before give nothing. No function may be called from a signal handler.
//!
//! Under `whyslow record`, each [`span`], [`frame`] and [`register_code`] also goes into the recording, whether or not
//! the thread has enabled a ring of its own.

mod c;
mod clock;
mod code;
mod config;
mod counter;
mod event;
mod fork;
mod reader;
mod recent;
mod record;
mod recorder;
mod ring;
mod source;
mod stream;
mod thread;
#[doc(hidden)]
pub mod wire;

use std::sync::atomic;

pub use code::{Code, code_at, register_code, unregister_code};
pub use config::Config;
pub use counter::Counter;
pub use reader::Reader;
pub use recent::{Common, Hot, Recent};
pub use record::{Kind, Record};
pub use source::Source;
pub use thread::{Countdown, Span, disable, frame, insert, span, value};

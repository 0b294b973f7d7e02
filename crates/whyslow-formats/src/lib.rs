//! Other tools' formats, one module each. [`read`] tells them apart by their content.
#![forbid(unsafe_code)]

pub mod callgrind;
pub mod chrome;
mod cpuprofile;
mod export;
pub mod firefox;
pub mod folded;
mod gperftools;
mod jfr;
mod json;
mod nettrace;
mod open;
mod perf_data;
mod perf_script;
pub mod pprof;
mod sketch;
pub mod speedscope;
pub mod svg;

pub use export::{Entry, Export, Stretch};
pub use open::{Error, read};

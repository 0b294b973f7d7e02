//! Go. Its frames are native, and `whyslow-binary` reads their tables. This tells what is the runtime's own.

use std::ops::Range;
use std::sync::Arc;

use parking_lot::Mutex;
use whyslow_binary::unwind::Cursor;
use whyslow_binary::{Image, go};
use whyslow_perf::Mapping;
use whyslow_profile::Shape;

use crate::programs::{Program, Programs, Verdict};
use crate::{Awaited, Catalog, Due, Frames, InFile, Kind, News, Part, Runtime, SharedCatalog, Started, Step, Told};

/// The standard library, what the compiler makes, the runtime's assembly, and the Go project's own modules.
#[rustfmt::skip]
const LIBRARY: &[&str] = &[
    "archive/", "bufio.", "bytes.", "cmp.", "compress/", "container/", "context.", "crypto.", "crypto/", "database/",
    "debug/", "embed.", "encoding.", "encoding/", "errors.", "expvar.", "flag.", "fmt.", "go/", "hash.", "hash/", "html.",
    "html/", "image.", "image/", "index/", "internal/", "io.", "io/", "iter.", "log.", "log/", "maps.", "math.", "math/",
    "mime.", "mime/", "net.", "net/", "os.", "os/", "path.", "path/", "plugin.", "reflect.", "regexp.", "regexp/",
    "runtime.", "runtime/", "slices.", "sort.", "strconv.", "strings.", "sync.", "sync/", "syscall.", "testing.", "testing/",
    "text/", "time.", "time/", "unicode.", "unicode/", "unique.", "vendor/", "weak.",
    "type:", "type..", "aeshashbody", "cmpbody", "countbody", "gcWriteBarrier", "indexbody", "indexbytebody",
    "memeqbody", "golang.org/x/",
];

/// A thread sleeps in these only when the scheduler has nothing for it, or for the runtime's own locks. A goroutine that
/// waits has no thread.
const PARKING: [&[u8]; 3] = [b"runtime.futex", b"runtime.usleep", b"runtime.netpoll"];

type Parking = Vec<Range<u64>>;

fn study(image: &Arc<Image>) -> Verdict<Parking> {
    let parking = |table: go::Table| {
        table.functions(image).filter(|it| PARKING.contains(&it.name())).map(|it| it.addresses).collect()
    };
    go::is_go(image).then(|| {
        go::Table::new(image).map(parking).ok_or_else(|| {
            "A Go program is shown as any native one: its tables are not laid out as in Go 1.18 to 1.26. Names then need \
             its symbols, so build it without -s and -w."
                .into()
        })
    })
}

struct GoFrames(Arc<Program<Parking>>);

impl Frames for GoFrames {
    fn step(&mut self, _: &Cursor<'_>, _: usize, _: u64) -> Option<Step> {
        None
    }

    fn part(&mut self, _: &Cursor<'_>, frame: &InFile<'_>, _: u64) -> Part {
        let is_parked = self.0.facts.iter().any(|it| it.contains(&frame.address)) && self.0.is(frame.image);
        if is_parked { Part::Waiting(Awaited::unnamed(Shape::Runtime, true)) } else { Part::Native }
    }
}

/// All that there is to tell is known at the start.
struct Go(Vec<Told>);

impl Runtime for Go {
    fn poll(&mut self, _: u64, out: &mut Vec<Told>) -> Due {
        out.append(&mut self.0);
        Due::NEVER
    }
}

pub(crate) struct Gos {
    programs: Programs<Parking>,
    catalog: SharedCatalog,
    refusal: Option<String>,
}

impl Gos {
    pub(crate) fn new() -> Self {
        Self { programs: Programs::new(None, study), catalog: Catalog::shared("[go]", &[]), refusal: None }
    }
}

impl Kind for Gos {
    fn recognise(&mut self, pid: u32, mapping: &Mapping, time: u64) -> Option<Box<dyn Runtime>> {
        let (program, _) = self.programs.find(pid, mapping)?.map_err(|why| self.refusal = Some(why)).ok()?;
        let (library, frames) = (News::Library(program.path(), LIBRARY), Arc::new(Mutex::new(GoFrames(program))));
        let started =
            News::Started(Started { catalog: self.catalog.clone(), frames, homes: Vec::new(), reports_heap: false });
        Some(Box::new(Go([started, library].map(|news| Told::of_process(time, news)).into())))
    }

    fn refusal(&mut self) -> Option<String> {
        self.refusal.take()
    }
}

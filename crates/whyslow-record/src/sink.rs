//! The thread that unwinds observations, and writes the recording or keeps its last seconds.

use std::fs::File;
use std::io;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, AtomicUsize, Ordering::Relaxed};
use std::sync::mpsc::{self, Receiver, Sender};
use std::thread::{self, JoinHandle};

use whyslow_profile::file::Writer;
use whyslow_profile::{Chunk, Meta, Nanos};
use whyslow_replay::{Live, Observation, Queue, Replay, Settings, Window};

use crate::clock::SECOND;

/// Past this much in waiting observations the rings are left to overflow, and the kernel counts the loss.
const MAX_WAITING_BYTES: usize = 256 << 20;

enum Message {
    /// Observations in any order, the time before which no more will come, and the memory that they hold.
    Batch(Vec<Observation>, u64, usize),
    End(End),
}

/// How a recording ends.
pub(crate) struct End {
    pub(crate) time: u64,
    pub(crate) exit_status: Option<i32>,
    /// Whether to add symbols and mark the file as finished.
    pub(crate) finish: bool,
    pub(crate) source: bool,
}

#[derive(Default)]
struct Gauges {
    waiting_bytes: AtomicUsize,
    samples: AtomicU64,
    written_bytes: AtomicU64,
    suspicions: AtomicU64,
}

pub(crate) struct Sink {
    sender: Sender<Message>,
    thread: Option<JoinHandle<io::Result<()>>>,
    gauges: Arc<Gauges>,
}

fn run(mut writer: Writer<File>, settings: Settings, receiver: &Receiver<Message>, gauges: &Gauges) -> io::Result<()> {
    let mut write = |chunks: Vec<Chunk>| -> io::Result<()> {
        chunks.iter().try_for_each(|chunk| writer.write(chunk))?;
        gauges.written_bytes.store(writer.written(), Relaxed);
        Ok(())
    };
    let mut replay = Replay::new(settings);
    let mut queue = Queue::default();
    let mut next_flush = settings.origin + SECOND;
    let mut stuck = Vec::new();
    for message in receiver {
        match message {
            Message::Batch(batch, settled, bytes) => {
                queue.release(batch, settled).for_each(|observation| replay.observe(observation));
                gauges.waiting_bytes.fetch_sub(bytes, Relaxed);
                if settled >= next_flush {
                    write(replay.flush(settled))?;
                    let before = std::mem::replace(&mut stuck, replay.stuck_threads());
                    let is_news = stuck.iter().any(|thread| before.binary_search(thread).is_err());
                    gauges.suspicions.fetch_add(is_news.into(), Relaxed);
                    next_flush = settled + SECOND - (settled - settings.origin) % SECOND;
                }
                gauges.samples.store(replay.samples(), Relaxed);
            }
            Message::End(end) => {
                queue.release(Vec::new(), end.time).for_each(|observation| replay.observe(observation));
                write(replay.end(end.time, end.exit_status))?;
                gauges.samples.store(replay.samples(), Relaxed);
                if end.finish {
                    write(replay.symbols(end.source))?;
                    write(vec![Chunk::End])?;
                }
                break;
            }
        }
    }
    Ok(())
}

/// Is given each window in turn. It must be quick: unwinding waits for it.
pub(crate) type Show = Box<dyn FnMut(Window) + Send>;

fn run_live(
    mut live: Live,
    origin: u64,
    mut show: Show,
    receiver: &Receiver<Message>,
    gauges: &Gauges,
) -> io::Result<()> {
    let mut queue = Queue::default();
    let mut next_window = origin + SECOND;
    while let Ok(Message::Batch(batch, settled, bytes)) = receiver.recv() {
        queue.release(batch, settled).for_each(|observation| live.observe(observation));
        gauges.waiting_bytes.fetch_sub(bytes, Relaxed);
        if settled >= next_window {
            show(live.window(settled).map_err(io::Error::other)?);
            next_window = settled + SECOND - (settled - origin) % SECOND;
        }
    }
    Ok(())
}

impl Sink {
    pub(crate) fn start(file: File, meta: Meta, settings: Settings) -> io::Result<Self> {
        let mut writer = Writer::new(file)?;
        writer.write(&Chunk::Meta(Box::new(meta)))?;
        Self::spawn(move |receiver, gauges| run(writer, settings, receiver, gauges))
    }

    /// A sink that writes nothing, and shows the last `length` of time once a second.
    pub(crate) fn start_live(meta: Meta, settings: Settings, length: Nanos, show: Show) -> io::Result<Self> {
        Self::spawn(move |receiver, gauges| {
            let live = Live::new(meta, settings, length).map_err(io::Error::other)?;
            run_live(live, settings.origin, show, receiver, gauges)
        })
    }

    fn spawn(work: impl FnOnce(&Receiver<Message>, &Gauges) -> io::Result<()> + Send + 'static) -> io::Result<Self> {
        let (sender, receiver) = mpsc::channel();
        let gauges = Arc::new(Gauges::default());
        let shared = Arc::clone(&gauges);
        let thread = thread::Builder::new().name("unwind".into()).spawn(move || work(&receiver, &shared))?;
        Ok(Self { sender, thread: Some(thread), gauges })
    }

    // Sending fails only after an error, which `outcome` gives.

    pub(crate) fn send(&self, batch: Vec<Observation>, settled: u64) {
        let bytes = batch.iter().map(Observation::bytes).sum();
        self.gauges.waiting_bytes.fetch_add(bytes, Relaxed);
        let _ = self.sender.send(Message::Batch(batch, settled, bytes));
    }

    pub(crate) fn end(&self, end: End) {
        let _ = self.sender.send(Message::End(end));
    }

    pub(crate) fn is_behind(&self) -> bool {
        self.gauges.waiting_bytes.load(Relaxed) > MAX_WAITING_BYTES
    }

    pub(crate) fn samples(&self) -> u64 {
        self.gauges.samples.load(Relaxed)
    }

    pub(crate) fn suspicions(&self) -> u64 {
        self.gauges.suspicions.load(Relaxed)
    }

    pub(crate) fn written_bytes(&self) -> u64 {
        self.gauges.written_bytes.load(Relaxed)
    }

    /// The thread's result, once it has ended.
    pub(crate) fn outcome(&mut self) -> Option<io::Result<()>> {
        let thread = self.thread.take_if(|thread| thread.is_finished())?;
        Some(thread.join().unwrap_or_else(|_| Err(io::Error::other("the unwinder failed, which is a bug in whyslow"))))
    }
}

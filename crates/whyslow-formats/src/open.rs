//! Finds out what a file is, and has it read.

use std::io::{self, BufReader, Cursor, Read, Seek};
use std::time::SystemTime;

use flate2::read::MultiGzDecoder;
use whyslow_profile::{Profile, file};

use crate::sketch::Outcome;
use crate::{callgrind, folded, gperftools, jfr, json, nettrace, perf_data, perf_script, pprof};

/// The most that a file may hold that is read whole. Recordings and `perf.data` are not.
const LARGEST_WHOLE: u64 = 1 << 30;
/// The most that a packed or piped `perf.data` may hold. It is copied to a temporary file.
const LARGEST_SPOOLED: u64 = 64 << 30;
/// Real profiles unpack to less than a hundred times their size. This stops a bomb early.
const MOST_INFLATION: u64 = 500;
const HEAD_BYTES: u64 = 64 << 10;
const GZIP: &[u8] = b"\x1f\x8b";

/// Why nothing could be read.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// It is whyslow's own, or cannot be read at all.
    #[error(transparent)]
    Recording(#[from] file::ReadError),
    /// It is another tool's, with a fault at a position.
    #[error("cannot be read as {0}: {1}")]
    Damaged(&'static str, String),
    /// It is past a limit.
    #[error("{0}")]
    TooLarge(&'static str),
    /// It is something else.
    #[error(
        "not a whyslow recording, nor a profile in a format that whyslow reads: perf.data, perf script, folded stacks, pprof, \
         speedscope, Firefox, cpuprofile, Chrome trace, callgrind, JFR or nettrace"
    )]
    Unknown,
}

impl From<io::Error> for Error {
    fn from(error: io::Error) -> Self {
        error.downcast::<Self>().unwrap_or_else(|error| Self::Recording(error.into()))
    }
}

/// A format's name, and what its reader made of the file.
pub(crate) type Attempt = (&'static str, Outcome);

/// Unpacks as far as the input goes, and remembers if that was not to the end.
struct Inflater<R> {
    decoder: MultiGzDecoder<io::Take<R>>,
    written: u64,
    is_cut: bool,
}

impl<R: Read> Read for Inflater<R> {
    fn read(&mut self, room: &mut [u8]) -> io::Result<usize> {
        const SMALL: u64 = 64 << 20;
        let packed = u64::MAX - self.decoder.get_ref().limit();
        if self.written > SMALL.max(packed.saturating_mul(MOST_INFLATION)) {
            return Err(io::Error::other(Error::TooLarge(
                "it unpacks to over 500 times its size, which no profile does",
            )));
        }
        match self.decoder.read(room) {
            Err(error) if error.kind() == io::ErrorKind::UnexpectedEof => {
                self.is_cut = true;
                Ok(0)
            }
            Err(error) => {
                Err(io::Error::other(Error::Damaged("gzip", format!("{error}, after {} unpacked bytes", self.written))))
            }
            read => read.inspect(|&length| self.written += length as u64),
        }
    }
}

fn head(input: &mut impl Read) -> io::Result<Vec<u8>> {
    let mut head = Vec::new();
    input.take(HEAD_BYTES).read_to_end(&mut head).map(|_| head)
}

fn text(text: &str) -> Option<Attempt> {
    Some(match text.trim_start() {
        start if json::is_one(start) => json::read(text)?,
        _ if callgrind::is_one(text) => ("callgrind", callgrind::read(text)),
        _ if perf_script::is_one(text) => ("perf script", perf_script::read(text)),
        _ if folded::is_one(text) => ("folded stacks", folded::read(text)),
        _ => return None,
    })
}

fn whole(bytes: &[u8]) -> Option<Attempt> {
    let is_text = encoding_rs::Encoding::for_bom(bytes).is_some() || !bytes.contains(&0);
    Some(match bytes {
        _ if bytes.starts_with(jfr::MAGIC) => ("JFR", jfr::read(bytes)),
        _ if bytes.starts_with(whyslow_runtimes::dotnet::nettrace::MAGIC) => ("nettrace", nettrace::read(bytes)),
        _ if gperftools::is_one(bytes) => ("gperftools", gperftools::read(bytes)),
        _ if is_text => {
            text(&encoding_rs::UTF_8.decode(bytes).0).or_else(|| pprof::read(bytes).map(|it| ("pprof", it)))?
        }
        _ => ("pprof", pprof::read(bytes)?),
    })
}

fn named((format, outcome): Attempt) -> Result<Profile, Error> {
    let mut profile = outcome.map_err(|fault| Error::Damaged(format, fault))?;
    profile.meta.imported = Some(format.into());
    Ok(profile)
}

/// Reads what cannot be gone back in. `length` is its length, if that is known.
fn stream(head: Vec<u8>, rest: impl Read, length: Option<u64>, written: SystemTime) -> Result<Profile, Error> {
    let (is_ours, is_perf) = (file::MAGIC.starts_with(&head[..head.len().min(8)]), head.starts_with(perf_data::MAGIC));
    let mut input = Cursor::new(head).chain(rest);
    if is_ours {
        return Ok(file::read(BufReader::new(input))?);
    } else if is_perf {
        let mut copy = tempfile::tempfile()?;
        if io::copy(&mut input.take(LARGEST_SPOOLED + 1), &mut copy)? > LARGEST_SPOOLED {
            return Err(Error::TooLarge("it has over 64 GiB: unpack it to a file first"));
        }
        return named(("perf.data", perf_data::read(copy, written)));
    }
    let mut bytes = Vec::new();
    if length > Some(LARGEST_WHOLE)
        || (&mut input).take(LARGEST_WHOLE + 1).read_to_end(&mut bytes)? as u64 > LARGEST_WHOLE
    {
        return Err(Error::TooLarge("it has over 1 GiB, and only recordings and perf.data may have more"));
    }
    named(whole(&bytes).ok_or(Error::Unknown)?)
}

/// Reads a recording or another tool's profile, gzipped or not, that was `written` then. The input need not really seek.
pub fn read(mut input: impl Read + Seek, written: SystemTime) -> Result<Profile, Error> {
    let length = input.stream_position().ok().filter(|&at| at == 0).and_then(|_| input.seek(io::SeekFrom::End(0)).ok());
    length.map(|_| input.rewind()).transpose()?;
    let start = head(&mut input)?;
    if start.starts_with(perf_data::MAGIC) && length.is_some() {
        return named(("perf.data", perf_data::read(input, written)));
    } else if start.starts_with(b"2ELIFREP") {
        return Err(Error::Damaged(
            "perf.data",
            "it is from a big-endian machine; convert it there with `perf script`".into(),
        ));
    } else if !start.starts_with(GZIP) {
        return stream(start, input, length, written);
    }
    let decoder = MultiGzDecoder::new(Cursor::new(start).chain(input).take(u64::MAX));
    let mut inflater = Inflater { decoder, written: 0, is_cut: false };
    let profile = stream(head(&mut inflater)?, &mut inflater, None, written);
    match (profile, inflater.is_cut) {
        (Ok(mut profile), true) => {
            profile.notes.push(format!("The gzip file is cut short. This is its first {} bytes.", inflater.written));
            Ok(profile)
        }
        (Err(_), true) => {
            Err(Error::Damaged("gzip", format!("it is cut short after {} unpacked bytes", inflater.written)))
        }
        (profile, false) => profile,
    }
}

//! One input, read in several places at once.

use std::cell::RefCell;
use std::io::{self, Read, Seek, SeekFrom};

pub(super) trait Input: Read + Seek {}

impl<R: Read + Seek> Input for R {}

/// A reader with a position of its own.
#[derive(Clone, Copy)]
pub(super) struct Shared<'a> {
    input: &'a RefCell<dyn Input + 'a>,
    position: u64,
}

impl<'a> Shared<'a> {
    pub(super) fn new(input: &'a RefCell<dyn Input + 'a>) -> Self {
        Self { input, position: 0 }
    }

    pub(super) fn at(self, position: u64) -> Self {
        Self { position, ..self }
    }
}

impl Read for Shared<'_> {
    fn read(&mut self, room: &mut [u8]) -> io::Result<usize> {
        let mut input = self.input.borrow_mut();
        input.seek(SeekFrom::Start(self.position))?;
        input.read(room).inspect(|&length| self.position += length as u64)
    }
}

impl Seek for Shared<'_> {
    fn seek(&mut self, to: SeekFrom) -> io::Result<u64> {
        let mut input = self.input.borrow_mut();
        input.seek(SeekFrom::Start(self.position))?;
        input.seek(to).inspect(|&position| self.position = position)
    }
}

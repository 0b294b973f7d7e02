//! A process's mappings.

use std::fs::File;
use std::io::Read;
use std::ops::Range;
use std::os::unix::fs::FileExt;

use whyslow_perf::{FileKey, Mapping};

#[derive(Default)]
pub(crate) struct Maps {
    /// The executable ones.
    pub(crate) code: Vec<Mapping>,
    /// The writable ones, where stacks are. Sorted.
    data: Vec<Range<u64>>,
}

/// A line such as `7f00-7f80 r-xp 00026000 fe:00 1234    /usr/lib/libc.so.6`, and its permissions.
fn parse_line(line: &[u8]) -> Option<(Mapping, &[u8])> {
    let hex = |text| u64::from_str_radix(text, 16).ok();
    let mut fields = line.splitn(6, |&byte| byte == b' ');
    let mut next = || str::from_utf8(fields.next()?).ok();
    let ((start, end), permissions, offset, _device, inode) =
        (next()?.split_once('-')?, next()?, next()?, next()?, next()?);
    let mapping = Mapping {
        addresses: hex(start)?..hex(end)?,
        file_offset: hex(offset)?,
        path: fields.next().unwrap_or_default().trim_ascii_start().to_vec(),
        key: FileKey::Inode(inode.parse().ok()?),
    };
    Some((mapping, permissions.as_bytes()))
}

impl Maps {
    /// The mappings of the process that has this thread, unless it has none.
    pub(crate) fn read(tid: u32) -> Option<Self> {
        let mut file = File::open(format!("/proc/{tid}/maps")).ok()?;
        let mut text = Vec::with_capacity(16 << 10);
        file.read_to_end(&mut text).ok()?;
        // The list just ends if the process exits or calls `exec` partway through, and then reads as empty.
        let is_whole = file.read_at(&mut [0], 0).ok()? == 1;
        Some(Self::parse(&text)).filter(|maps| is_whole && !maps.code.is_empty())
    }

    fn parse(text: &[u8]) -> Self {
        let mut maps = Self::default();
        for (mapping, permissions) in text.split(|&byte| byte == b'\n').filter_map(parse_line) {
            if permissions.contains(&b'w') {
                maps.data.push(mapping.addresses.clone());
            }
            if permissions.contains(&b'x') {
                maps.code.push(mapping);
            }
        }
        maps
    }

    pub(crate) fn code_at(&self, address: u64) -> Option<&Mapping> {
        let mapping = self.code.get(self.code.partition_point(|mapping| mapping.addresses.end <= address));
        mapping.filter(|mapping| mapping.addresses.contains(&address))
    }

    /// The end of the stack that `sp` points into.
    pub(crate) fn stack_end(&self, sp: u64) -> Option<u64> {
        let range = self.data.get(self.data.partition_point(|range| range.end <= sp))?;
        range.contains(&sp).then_some(range.end)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn paths_keep_their_spaces_and_odd_bytes() {
        let maps = Maps::parse(
            b"1000-2000 r-xp 00003000 fe:00 42      /my app/\xff.so (deleted)\n3000-5000 rw-p 00000000 00:00 0 \n",
        );
        let mapping = maps.code_at(0x1fff).unwrap();
        assert_eq!((mapping.file_offset, &mapping.key), (0x3000, &FileKey::Inode(42)));
        assert_eq!(mapping.path, b"/my app/\xff.so (deleted)");
        assert_eq!((maps.code_at(0x2000), maps.stack_end(0x3008), maps.stack_end(0x2008)), (None, Some(0x5000), None));
    }
}

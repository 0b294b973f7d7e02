//! Builds `aarch64_steps.c`, runs it under qemu-user, and wraps what it captures in a `perf.data`.

use std::ops::Range;
use std::process::Command;
use std::sync::Arc;

use whyslow_binary::aarch64::{self, PERF_REGISTERS, REGISTERS};
use whyslow_binary::unwind::{Mappings, Place, Registers, StackCopy, UnwindTable};
use whyslow_binary::{Bytes, Image};

use crate::rig::{Outcome, Rig, Skip, need, skip_unless};

pub const GCC: &str = "aarch64-linux-gnu-gcc";
/// Where the linker puts a static program's first byte.
const BASE: u64 = 0x40_0000;

pub struct Capture {
    values: [u64; REGISTERS],
    pub stack: StackCopy,
}

impl Capture {
    pub fn registers(&self) -> Registers {
        aarch64::from_values(self.values)
    }
}

pub struct Run {
    pub table: UnwindTable,
    /// Stands for the vDSO, which a recording from another machine cannot read.
    restorer: Range<u64>,
    pub captures: Vec<Capture>,
}

pub fn build(rig: &Rig, compiler: &str, flags: &str) -> Outcome<Image> {
    need(GCC)?;
    let library = Command::new(GCC).arg("-print-file-name=libc.a").output().unwrap().stdout;
    skip_unless(library.starts_with(b"/"), "libc6-dev-arm64-cross is not installed")?;
    rig.build_with(compiler, "aarch64_steps.c", &format!("-O2 -g -Wl,--build-id {flags}"));
    let path = rig.path("aarch64_steps");
    Ok(Image::open(&path, "/".as_ref(), path.as_os_str().as_encoded_bytes()).unwrap())
}

fn words(words: &[u64]) -> Vec<u8> {
    words.iter().flat_map(|word| word.to_le_bytes()).collect()
}

fn record(kind: u64, flags: u64, body: &[u8]) -> Vec<u8> {
    let length = 8 + body.len().next_multiple_of(8);
    let mut record = [&words(&[kind | flags << 32 | (length as u64) << 48]), body].concat();
    record.resize(length, 0);
    record
}

impl Run {
    pub fn new(rig: &Rig, compiler: &str, flags: &str) -> Outcome<Self> {
        let qemu = Command::new("sh").args(["-c", "command -v qemu-aarch64"]).output().unwrap().stdout;
        skip_unless(!qemu.is_empty(), "qemu-aarch64 is not installed")?;
        let image = build(rig, compiler, &format!("-static {flags}"))?;
        let mut command = Command::new(String::from_utf8(qemu).unwrap().trim());
        command.args(["-cpu", "max,sve=off", "-seed", "1", "./aarch64_steps"]).env_clear().current_dir(rig.path(""));
        let output = command.output().map_err(|error| Skip(format!("qemu-aarch64 does not start: {error}")))?;
        let said = String::from_utf8_lossy(&output.stderr);
        skip_unless(
            output.status.success(),
            &format!("the program fails under qemu-aarch64 ({}) {said}", output.status),
        )?;

        let (mut bytes, mut captures, mut restorer) = (Bytes(&output.stdout), Vec::new(), 0);
        while !bytes.0.is_empty() {
            let values = std::array::from_fn(|_| bytes.u64().unwrap());
            restorer = bytes.u64().unwrap();
            let stack = bytes.u64().and_then(|length| bytes.take(length as usize)).unwrap().to_vec();
            captures
                .push(Capture { values, stack: StackCopy { start: values[usize::from(aarch64::SP)], bytes: stack } });
        }
        Ok(Self { table: UnwindTable::new(Arc::new(image)), restorer: restorer - 4..restorer + 8, captures })
    }

    fn code(&self) -> Range<u64> {
        BASE..BASE + self.table.image().bytes_from(BASE).len() as u64
    }

    /// As `perf record --call-graph dwarf -o -` writes it, on a machine of this architecture.
    pub fn perf_data(&self, architecture: &str) -> Vec<u8> {
        const TASK: u64 = 7 << 32 | 7;
        const IN_USER_CODE: u64 = 2;
        let (module, code) = (self.table.image().module(), self.code());
        // The clock, with the address, the thread, the time, the registers and the stack.
        let attributes = words(&[1 | 112 << 32, 0, 1_000_000, 0x3007, 0, 0, 0, 0, 0, 0, PERF_REGISTERS, 0, 0, 0, 1]);
        let name = [&words(&[6]), &16u32.to_le_bytes()[..], format!("{architecture:\0<16}").as_bytes()].concat();
        let identity = [&[20, 0, 0, 0], &module.build_id[..], &words(&[5 | 2 << 32])].concat();
        let program = [&words(&[TASK, BASE, code.end - BASE, 0]), &identity, &module.path, &[0][..]].concat();
        let vdso = [&words(&[TASK, self.restorer.start, 12, 0, 0, 0, 0, 5 | 2 << 32]), &b"[vdso]\0"[..]].concat();
        let mut file = [&b"PERFILE2"[..], &words(&[16]), &record(64, 0, &attributes), &record(80, 0, &name)].concat();
        file.extend([record(10, 1 << 14 | IN_USER_CODE, &program), record(10, IN_USER_CODE, &vdso)].concat());
        for (nth, capture) in (1..).zip(&self.captures) {
            let (head, size) =
                ([capture.registers().pc(), TASK, nth * 1_000_000, 2], [capture.stack.bytes.len() as u64]);
            let parts = [&words(&head), &words(&capture.values), &words(&size), &capture.stack.bytes, &words(&size)];
            file.extend(record(9, IN_USER_CODE, &parts.map(Vec::as_slice).concat()));
        }
        file
    }
}

impl Mappings for Run {
    fn place(&self, address: u64) -> Option<Place<'_>> {
        let in_program = self.code().contains(&address).then_some(Place::File(&self.table, address));
        in_program.or(self.restorer.contains(&address).then_some(Place::Opaque))
    }
}

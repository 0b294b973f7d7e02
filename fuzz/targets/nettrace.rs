#![no_main]

libfuzzer_sys::fuzz_target!(|rest: &[u8]| whyslow_fuzz::read(b"Nettrace\x14\0\0\0!FastSerialization.1", rest));

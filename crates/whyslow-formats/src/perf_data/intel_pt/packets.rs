//! Turns a trace's bytes into the packets that control flow and time depend on.

use std::collections::BTreeMap;
use std::num::NonZero;

use iptr_decoder::utils::reconstruct_ip_and_update_last;
use iptr_decoder::{DecodeOptions, DecoderContext, HandlePacket, IpReconstructionPattern, PtwPayload};

/// An address is missing where it lies outside what is traced.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Packet {
    /// TNT: whether branches were taken. The highest bit that is set marks the start, and the oldest follows it.
    Bits(NonZero<u64>),
    /// TIP: where a branch or an interrupt led.
    Target(Option<u64>),
    /// TIP.PGE.
    Enable(Option<u64>),
    /// TIP.PGD.
    Disable(Option<u64>),
    /// FUP: the next instruction was this one when an interrupt came.
    Interrupt(Option<u64>),
    /// FUP: the same for anything that does not change the flow.
    Passing(Option<u64>),
    /// MODE.Exec: whether the code at the next target is 64-bit.
    Wide(bool),
    /// CYC: the cycles since the last of these.
    Cycles(u64),
    /// TSC.
    Time(u64),
    /// TMA: the crystal clock at the last TSC, and the TSC's ticks since that clock's.
    Crystal(u16, u16),
    /// MTC: eight bits of the crystal clock.
    Tick(u8),
    /// OVF: the CPU has dropped packets.
    Overflow,
    /// Not a packet: some are missing here.
    Gap,
    Other,
}

/// How many packets there were of each kind, by perf's names, and how many of their branches went each way.
#[derive(Default)]
pub(super) struct Census {
    pub(super) kinds: BTreeMap<&'static str, u64>,
    /// The commonest kinds are counted apart, which is quicker.
    common: [u64; COMMON.len()],
    pub(super) taken: u64,
    pub(super) not_taken: u64,
}

const COMMON: [&str; 4] = ["TNT", "TIP", "CYC", "MTC"];

#[derive(Debug, thiserror::Error)]
#[error("a packet cannot be read")]
struct Unreadable;

type Done = Result<(), Unreadable>;

struct Handler<'a> {
    packets: &'a mut Vec<Packet>,
    census: &'a mut Census,
    last_address: u64,
    /// Whether the packets are those that restate the CPU's state after a PSB.
    is_status: bool,
    /// Whether the next FUP belongs to the packet before it.
    is_bound: bool,
}

impl Handler<'_> {
    #[inline]
    fn add(&mut self, kind: &'static str, packet: Packet) -> Done {
        match COMMON.iter().position(|&common| common == kind) {
            Some(nth) => self.census.common[nth] += 1,
            None => *self.census.kinds.entry(kind).or_default() += 1,
        }
        if matches!(packet, Packet::Bits(_) | Packet::Target(_) | Packet::Enable(_) | Packet::Disable(_)) {
            self.is_bound = false;
        }
        self.packets.push(packet);
        Ok(())
    }

    fn bits(&mut self, bits: NonZero<u64>) -> Done {
        let taken = bits.get().count_ones() - 1;
        self.census.taken += u64::from(taken);
        self.census.not_taken += u64::from(bits.ilog2() - taken);
        self.add("TNT", Packet::Bits(bits))
    }

    fn address(&mut self, pattern: IpReconstructionPattern) -> Option<u64> {
        reconstruct_ip_and_update_last(&mut self.last_address, pattern).then_some(self.last_address)
    }

    fn binding(&mut self, kind: &'static str, binds: bool) -> Done {
        self.is_bound = binds && !self.is_status;
        self.add(kind, Packet::Other)
    }
}

impl HandlePacket for Handler<'_> {
    type Error = Unreadable;

    fn at_decode_begin(&mut self) -> Done {
        Ok(())
    }

    fn on_short_tnt_packet(&mut self, _: &DecoderContext, byte: NonZero<u8>, _: u32) -> Done {
        self.bits(NonZero::new(u64::from(byte.get() >> 1)).ok_or(Unreadable)?)
    }

    fn on_long_tnt_packet(&mut self, _: &DecoderContext, bits: NonZero<u64>, _: u32) -> Done {
        self.bits(bits)
    }

    fn on_tip_packet(&mut self, _: &DecoderContext, pattern: IpReconstructionPattern) -> Done {
        let address = self.address(pattern);
        self.add("TIP", Packet::Target(address))
    }

    fn on_tip_pgd_packet(&mut self, _: &DecoderContext, pattern: IpReconstructionPattern) -> Done {
        let address = self.address(pattern);
        self.add("TIP.PGD", Packet::Disable(address))
    }

    fn on_tip_pge_packet(&mut self, _: &DecoderContext, pattern: IpReconstructionPattern) -> Done {
        let address = self.address(pattern);
        self.add("TIP.PGE", Packet::Enable(address))
    }

    fn on_fup_packet(&mut self, _: &DecoderContext, pattern: IpReconstructionPattern) -> Done {
        let (address, is_passing) = (self.address(pattern), std::mem::take(&mut self.is_bound) || self.is_status);
        self.add("FUP", if is_passing { Packet::Passing(address) } else { Packet::Interrupt(address) })
    }

    fn on_cyc_packet(&mut self, _: &DecoderContext, bytes: &[u8]) -> Done {
        let (first, rest) = bytes.split_first().filter(|(_, rest)| rest.len() <= 8).ok_or(Unreadable)?;
        let high = rest.iter().rev().fold(0, |high, byte| high << 7 | u64::from(byte >> 1));
        self.add("CYC", Packet::Cycles(high << 5 | u64::from(first >> 3)))
    }

    fn on_mode_packet(&mut self, _: &DecoderContext, leaf: u8, mode: u8) -> Done {
        const ABORTED: u8 = 2;
        match leaf {
            0 => self.add("MODE.Exec", Packet::Wide(mode & 3 == 1)),
            1 => self.binding("MODE.TSX", mode & ABORTED == 0),
            _ => Err(Unreadable),
        }
    }

    fn on_mtc_packet(&mut self, _: &DecoderContext, bits: u8) -> Done {
        self.add("MTC", Packet::Tick(bits))
    }

    fn on_tsc_packet(&mut self, _: &DecoderContext, time: u64) -> Done {
        self.add("TSC", Packet::Time(time))
    }

    fn on_tma_packet(&mut self, _: &DecoderContext, crystal: u16, low: u8, high: bool) -> Done {
        self.add("TMA", Packet::Crystal(crystal, u16::from(high) << 8 | u16::from(low)))
    }

    fn on_ovf_packet(&mut self, _: &DecoderContext) -> Done {
        // A FUP that follows says where the trace goes on.
        (self.is_status, self.is_bound) = (false, true);
        self.add("OVF", Packet::Overflow)
    }

    fn on_psb_packet(&mut self, _: &DecoderContext) -> Done {
        (self.is_status, self.last_address) = (true, 0);
        self.add("PSB", Packet::Other)
    }

    fn on_psbend_packet(&mut self, _: &DecoderContext) -> Done {
        self.is_status = false;
        self.add("PSBEND", Packet::Other)
    }

    fn on_trace_stop_packet(&mut self, _: &DecoderContext) -> Done {
        self.add("TraceSTOP", Packet::Gap)
    }

    fn on_cbr_packet(&mut self, _: &DecoderContext, _: u8) -> Done {
        self.add("CBR", Packet::Other)
    }

    fn on_vmcs_packet(&mut self, _: &DecoderContext, _: u64) -> Done {
        self.add("VMCS", Packet::Other)
    }

    fn on_pip_packet(&mut self, _: &DecoderContext, _: u64, _: bool) -> Done {
        self.add("PIP", Packet::Other)
    }

    fn on_mnt_packet(&mut self, _: &DecoderContext, _: u64) -> Done {
        self.add("MNT", Packet::Other)
    }

    fn on_ptw_packet(&mut self, _: &DecoderContext, binds: bool, _: PtwPayload) -> Done {
        self.binding("PTWRITE", binds)
    }

    fn on_exstop_packet(&mut self, _: &DecoderContext, binds: bool) -> Done {
        self.binding("EXSTOP", binds)
    }

    fn on_mwait_packet(&mut self, _: &DecoderContext, _: u8, _: u8) -> Done {
        self.add("MWAIT", Packet::Other)
    }

    fn on_pwre_packet(&mut self, _: &DecoderContext, _: bool, _: u8, _: u8) -> Done {
        self.add("PWRE", Packet::Other)
    }

    fn on_pwrx_packet(&mut self, _: &DecoderContext, _: u8, _: u8, _: u8) -> Done {
        self.add("PWRX", Packet::Other)
    }

    // The decoder gets the lengths of event and PEBS packets wrong, so what follows one would be misread.
    fn on_cfe_packet(&mut self, _: &DecoderContext, _: bool, _: u8, _: u8) -> Done {
        Err(Unreadable)
    }

    fn on_bbp_packet(&mut self, _: &DecoderContext, _: bool, _: u8) -> Done {
        Err(Unreadable)
    }
}

/// Adds the packets of `bytes`, which start with a PSB, and says whether all could be read.
pub(super) fn decode(bytes: &[u8], packets: &mut Vec<Packet>, census: &mut Census) -> bool {
    let mut handler = Handler { packets, census, last_address: 0, is_status: false, is_bound: false };
    let is_whole = iptr_decoder::decode(bytes, *DecodeOptions::default().sync(false), &mut handler).is_ok();
    for (kind, count) in COMMON.into_iter().zip(std::mem::take(&mut census.common)).filter(|it| it.1 > 0) {
        *census.kinds.entry(kind).or_default() += count;
    }
    is_whole
}

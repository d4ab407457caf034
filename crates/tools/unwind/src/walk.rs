//! Unwinding. framehop takes each step; this file adds the frames that a profiler can afford to lose, and we cannot.

use crate::frames::Trace;
use crate::process::Process;
use framehop::{CacheNative, FrameAddress, MayAllocateDuringUnwind, UnwindRegsNative, Unwinder};
use rankwire_stack::{PAGE, Registers};
use std::collections::HashMap;

/// Enough to get to the bottom of a stack of 8 MiB that has overflowed.
const MOST_FRAMES: usize = 1 << 19;
const IS_X86: bool = cfg!(target_arch = "x86_64");

type Cache = CacheNative<MayAllocateDuringUnwind>;

/// Another process's memory.
pub trait Memory {
    /// False if it cannot be read.
    fn read_page(&mut self, address: u64, page: &mut [u8; PAGE]) -> bool;
}

struct Pages<'a> {
    memory: &'a mut dyn Memory,
    read: HashMap<u64, Option<Box<[u8; PAGE]>>>,
}

impl Pages<'_> {
    fn word(&mut self, address: u64) -> Option<u64> {
        let (offset, shift) = (address as usize % PAGE, address % 8 * 8);
        if shift != 0 {
            let low = address & !7;
            return Some(self.word(low)? >> shift | self.word(low.checked_add(8)?)? << (64 - shift));
        }
        let page = self.read.entry(address - offset as u64).or_insert_with_key(|&start| {
            let mut page = Box::new([0; PAGE]);
            self.memory.read_page(start, &mut page).then_some(page)
        });
        Some(u64::from_le_bytes(*page.as_ref()?[offset..].first_chunk()?))
    }

    /// If `frame` returns from a signal handler, the registers that the kernel saved on the stack.
    fn interrupted(&mut self, frame: Registers) -> Option<Registers> {
        // The instructions that call `rt_sigreturn`, and the registers' places in the kernel's frame.
        let (code, places) = if IS_X86 {
            (0x0f00_0000_0fc0_c748, [168, 160, 120, 0])
        } else {
            (0xd400_0001_d280_1168, [568, 560, 544, 552])
        };
        self.word(frame.pc).filter(|found| *found == code)?;
        let [pc, sp, fp, lr] = places.map(|place| self.word(frame.sp.wrapping_add(place)));
        Some(Registers { pc: pc?, sp: sp?, fp: fp?, lr: lr? })
    }

    /// GCC realigns a frame for vectors below a copy of its return address, and saves the caller's true stack pointer
    /// among the registers. framehop takes the copy for the original.
    fn undo_realignment(&mut self, callee: Registers, caller: Registers) -> Option<u64> {
        if !IS_X86 || caller.sp != callee.fp.wrapping_add(16) || !caller.sp.is_multiple_of(32) {
            return None;
        }
        (1..=6).find_map(|slot| {
            let saved = self.word(callee.fp.wrapping_sub(8 * slot))?;
            ((1..=128).contains(&saved.wrapping_sub(caller.sp)) && self.word(saved - 8)? == caller.pc).then_some(saved)
        })
    }

    /// The caller of an address with no code, such as a null function pointer.
    fn caller_of_nothing(&mut self, frame: Registers) -> Option<Registers> {
        let (pc, sp) = if IS_X86 { (self.word(frame.sp)?, frame.sp.wrapping_add(8)) } else { (frame.lr, frame.sp) };
        Some(Registers { pc, sp, ..frame })
    }
}

impl Process<'_> {
    /// Goes as far as the stack makes sense.
    pub fn unwind(&mut self, mut frame: Registers, memory: &mut dyn Memory) -> Trace {
        let (mut pages, mut cache) = (Pages { memory, read: HashMap::new() }, Cache::new());
        let (mut trace, mut was_interrupted) = (Trace::default(), true);
        for _ in 0..MOST_FRAMES {
            if let Some(interrupted) = pages.interrupted(frame) {
                (frame, was_interrupted) = (interrupted, true);
            }
            let address = match FrameAddress::from_return_address(frame.pc) {
                Some(address) if !was_interrupted => address,
                _ => FrameAddress::from_instruction_pointer(frame.pc),
            };
            let code = self.code_at(address.address_for_lookup(), pages.memory);
            let caller = match code {
                Some(_) => self.step(address, frame, &mut cache, &mut pages),
                None if was_interrupted => pages.caller_of_nothing(frame),
                None => break,
            };
            trace.push(address.address_for_lookup(), code);
            let Some(caller) = caller else { break };
            let sp = pages.undo_realignment(frame, caller).unwrap_or(caller.sp);
            (frame, was_interrupted) = (Registers { sp, ..caller }, false);
        }
        trace
    }

    fn step(&self, at: FrameAddress, frame: Registers, cache: &mut Cache, pages: &mut Pages) -> Option<Registers> {
        #[cfg(target_arch = "x86_64")]
        let (mut registers, fp) = (UnwindRegsNative::new(frame.pc, frame.sp, frame.fp), UnwindRegsNative::bp);
        // Pointer authentication signs a return address in the bits above the 48 of an address.
        #[cfg(target_arch = "aarch64")]
        let (mut registers, fp) = {
            let mask = framehop::aarch64::PtrAuthMask(u64::MAX >> 16);
            (UnwindRegsNative::new_with_ptr_auth_mask(mask, frame.lr, frame.sp, frame.fp), UnwindRegsNative::fp)
        };
        let pc = self.unwinder.unwind_frame(at, &mut registers, cache, &mut |at| pages.word(at).ok_or(())).ok()??;
        Some(Registers { pc, sp: registers.sp(), fp: fp(&registers), lr: pc })
    }
}

//! Where a rank crashed or met a fatal error, in words.

use rankwire_stack::{Halt, PAGE};
use rankwire_unwind::{Images, Memory, Offer, Process, Purpose, Trace};
use std::ffi::OsString;
use std::process::ExitCode;

pub struct Crash {
    halt: Halt,
    has_overflowed: bool,
    trace: Trace,
}

impl Crash {
    /// This is quick, and the process is not needed afterwards.
    pub fn read(offer: &mut Offer, process: u32, images: &mut Images) -> Option<Self> {
        let (halt @ Halt { registers, signal, code, address, .. }, page) = (offer.halt, PAGE as u64);
        let trace = Process::open(process, images).ok()?.unwind(registers, offer);
        // A large frame takes the stack pointer far past the end before anything is touched.
        let has_overflowed = signal == libc::SIGSEGV
            && code > 0
            && (registers.sp.wrapping_sub(address) < page || !offer.read_page(registers.sp / page * page, &mut [0; _]));
        Some(Self { halt, has_overflowed, trace })
    }

    /// Indented lines, each after a newline.
    pub fn describe(&self) -> String {
        let Halt { signal, code, address, thread_name, .. } = self.halt;
        let name = String::from_utf8_lossy(thread_name.split(|&byte| byte == 0).next().unwrap_or_default());
        let thread = if name.is_empty() { String::new() } else { format!(" of thread {name:?}") };
        let cause = match signal {
            _ if self.has_overflowed => ", which has overflowed (`ulimit -s` sets its size)".into(),
            libc::SIGSEGV | libc::SIGBUS if code > 0 && code != libc::SI_KERNEL => {
                format!(", at an access to {address:#x}")
            }
            _ => String::new(),
        };
        let frames = self.trace.frames(if signal == 0 { Purpose::Place } else { Purpose::Crash });
        frames.iter().fold(format!("\n  stack{thread}{cause}:"), |text, frame| text + &format!("\n    {frame}"))
    }
}

/// Under another launcher, or none, the rank runs this program itself, and passes its offer's socket and its rank.
pub fn print_for_parent(args: &[OsString]) -> ExitCode {
    let number = |index: usize| args.get(index)?.to_str()?.parse::<i32>().ok();
    let print = || {
        let mut offer = Offer::accept(crate::system::take_inherited(number(0)?)?)?;
        let crash = Crash::read(&mut offer, std::os::unix::process::parent_id(), &mut Images::default())?;
        let what = match crash.halt.signal {
            0 => "met a fatal error".into(),
            signal => format!("got {}", crate::system::signal_name(signal)),
        };
        let host = rankwire_os::process::host_name();
        crate::warn("rankwire", &format!("rank {} on {host} {what}{}", number(1)?, crash.describe()));
        Some(ExitCode::SUCCESS)
    };
    print().unwrap_or(ExitCode::FAILURE)
}

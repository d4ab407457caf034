//! Verifies, by content, that one device can use another's memory. Drivers report success and then deliver zeros,
//! damage data or never finish, so nothing but a copy that has been checked counts.
//!
//! The owner fills the start of a *canary* allocation with a pattern, and the other side reads it back. Between
//! different GPUs it also writes, by copy engine and by kernel.

use std::time::{Duration, Instant};

use crate::driver::{Context, Driver, Function, Grid, Stream};
use crate::error::{Error, Result, code};

/// A whole driver block, so that exporting it shows nothing else.
pub const CANARY_LEN: usize = 2 << 20;
const PATTERN_LEN: usize = 16 << 10;
/// What a test needs of the verifier's own memory. No other verifier writes to this much at the end of a canary.
pub const LOCAL_LEN: usize = 2 * PATTERN_LEN;
/// Where in a canary its owner's kernels count. The other GPUs' tests write only below it.
pub const COUNTER: usize = CANARY_LEN - LOCAL_LEN - PATTERN_LEN;
/// A copy has hung once both have run out. Counting polls keeps a stopped process from being taken for a hang.
const HANG_LIMITS: (Duration, u32) = (Duration::from_secs(2), 500);

pub const NO_ROOM: &str = "no room for the test: ";

pub type Verdict = Result<(), Refusal>;

/// Why memory cannot be mapped. The data must take another way.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Refusal {
    #[error("{0} is off")]
    Off(&'static str),
    #[error("the GPUs are from different vendors")]
    OtherVendor,
    #[error("peer access is still being probed")]
    Probing,
    #[error("mapping it now would wait for the whole device")]
    Busy,
    #[error("{NO_ROOM}{0}")]
    NoRoom(String),
    #[error("the driver denies peer access")]
    Denied,
    #[error("mapped memory reads as zeros")]
    Zeros,
    #[error("a test copy reported success and damaged the data")]
    Corrupts,
    #[error("a test copy never finished")]
    Hangs,
    #[error("{0}")]
    Failed(String),
    /// Other buffers of the same owner may still open.
    #[error("one buffer did not open: {0}")]
    Buffer(Error),
}

impl Refusal {
    /// Whether every later buffer from the same owner and device will be refused too.
    pub fn is_lasting(&self) -> bool {
        !matches!(self, Self::Probing | Self::Busy | Self::NoRoom(_) | Self::Buffer(_))
    }
}

impl From<Error> for Refusal {
    fn from(error: Error) -> Self {
        match error.code() {
            Some(code::NO_PEER_ACCESS) => Self::Denied,
            Some(code::OUT_OF_MEMORY | code::DEVICE_UNAVAILABLE) => Self::NoRoom(error.to_string()),
            _ => Self::Failed(error.to_string()),
        }
    }
}

fn pattern(seed: u64) -> Vec<u64> {
    (1..=PATTERN_LEN as u64 / 8).map(|i| (seed ^ i).wrapping_mul(0x9e37_79b9_7f4a_7c15) | 1).collect()
}

/// Does one test at a time.
pub struct Verifier {
    driver: &'static dyn Driver,
    stream: Stream,
    owns_stream: bool,
}

impl Verifier {
    pub fn new(driver: &'static dyn Driver, context: Context) -> Result<Self> {
        Ok(Self { driver, stream: driver.create_stream(context)?, owns_stream: true })
    }

    pub fn on(driver: &'static dyn Driver, stream: Stream) -> Self {
        Self { driver, stream, owns_stream: false }
    }

    /// # Safety
    /// Here and below, `canary` is the address of [`CANARY_LEN`] bytes of device memory.
    pub unsafe fn fill(&self, canary: usize, seed: u64) -> Result<()> {
        let words = pattern(seed);
        // SAFETY: `words` outlives the wait.
        unsafe { self.driver.copy(self.stream, canary, words.as_ptr() as usize, PATTERN_LEN) }?;
        // SAFETY: the counter is in the canary, and the zero is a constant.
        unsafe { self.driver.copy(self.stream, canary + COUNTER, std::ptr::from_ref(&0_u64) as usize, 8) }?;
        self.driver.synchronize(self.stream)
    }

    /// Checks memory on the verifier's own GPU, where a copy cannot hang.
    pub unsafe fn read(&self, canary: usize, seed: u64) -> Result<(), Refusal> {
        let mut words = vec![0u64; PATTERN_LEN / 8];
        // SAFETY: `words` outlives the wait.
        unsafe { self.driver.copy(self.stream, words.as_mut_ptr() as usize, canary, PATTERN_LEN) }?;
        self.driver.synchronize(self.stream)?;
        match words == pattern(seed) {
            true => Ok(()),
            false if words.iter().all(|&word| word == 0) => Err(Refusal::Zeros),
            false => Err(Refusal::Corrupts),
        }
    }

    /// Checks another GPU's memory. It uses [`LOCAL_LEN`] bytes at `local` for the copy engines, and as many again if
    /// it is given the kernel `CopyWords`. After [`Refusal::Hangs`] a copy is still running, so nothing may be freed.
    pub unsafe fn read_and_write(&self, canary: usize, seed: u64, local: usize, kernel: Option<Function>) -> Verdict {
        let (driver, stream, context) = (self.driver, self.stream, self.stream.context());
        // Verifiers on different GPUs write to different places.
        let place = driver.uuid(context.ordinal())?.iter().fold(0usize, |sum, &byte| (sum * 31 + byte as usize) % 62);
        for (turn, kernel) in [None].into_iter().chain(kernel.map(Some)).enumerate() {
            let copy = |to: usize, from: usize| {
                let arguments = [to, from, PATTERN_LEN / 8];
                let grid = Grid { blocks: [2, 1], threads: 256 };
                match kernel {
                    // SAFETY: both lie in memory that the caller keeps.
                    Some(kernel) => unsafe { driver.launch(stream, kernel, grid, bytemuck::bytes_of(&arguments)) },
                    // SAFETY: as above.
                    None => unsafe { driver.copy(stream, to, from, PATTERN_LEN) },
                }?;
                self.finish()
            };
            let (first, second) = (local + 2 * turn * PATTERN_LEN, local + (2 * turn + 1) * PATTERN_LEN);
            let remote = canary + (1 + 2 * place + turn) * PATTERN_LEN;
            copy(first, canary)?;
            // SAFETY: this lies in `local`.
            unsafe { self.read(first, seed) }?;
            copy(remote, first)?;
            copy(second, remote)?;
            // SAFETY: so does this.
            unsafe { self.read(second, seed) }.map_err(|_| Refusal::Corrupts)?;
        }
        Ok(())
    }

    fn finish(&self) -> Result<(), Refusal> {
        let (start, mut polls) = (Instant::now(), 0);
        while !self.driver.stream_done(self.stream)? {
            polls += 1;
            if start.elapsed() > HANG_LIMITS.0 && polls > HANG_LIMITS.1 {
                return Err(Refusal::Hangs);
            }
            std::thread::sleep(Duration::from_millis(1));
        }
        Ok(())
    }
}

impl Drop for Verifier {
    fn drop(&mut self) {
        if self.owns_stream {
            // SAFETY: the stream is the verifier's own.
            let _ = unsafe { self.driver.destroy_stream(self.stream) };
        }
    }
}

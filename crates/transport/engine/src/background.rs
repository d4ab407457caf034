//! What the engine knows of its progress thread, and of how the program uses nonblocking calls.

use std::time::{Duration, Instant};

/// A shorter operation is over before a sleeping thread could start on it.
pub(crate) const SHORTEST_OFFLOADED: u64 = 256 << 10;
/// A program that waits this soon after starting an operation has no work to hide it behind.
const AT_ONCE: Duration = Duration::from_micros(20);

#[derive(Default)]
pub(crate) struct Background {
    /// Whether the node has more CPUs than ranks.
    pub has_spare_core: bool,
    /// Whether the program's callbacks may run on the progress thread.
    pub allows_callbacks: bool,
    /// Whether the progress thread is the one that is making progress now.
    pub is_in_thread: bool,
    /// Whether this rank has sent or completed anything for a peer since the thread last looked.
    pub has_helped: bool,
    /// When the program last started a long operation, unless it has waited since.
    started_at: Option<Instant>,
    waits_at_once: bool,
}

impl Background {
    /// Whether an operation that the program starts now should go on while it computes. That is predicted from what it
    /// did after the last long one.
    pub fn should_offload(&mut self, bytes: u64) -> bool {
        let is_long = self.has_spare_core && bytes >= SHORTEST_OFFLOADED;
        if is_long {
            self.started_at = Some(Instant::now());
        }
        is_long && !self.waits_at_once
    }

    /// Starting the operation has taken until now, which is not the program's time.
    pub fn record_start(&mut self) {
        self.started_at = self.started_at.map(|_| Instant::now());
    }

    /// The program has begun to wait.
    #[inline(always)]
    pub fn record_wait(&mut self) {
        if self.started_at.is_some() {
            self.update_prediction();
        }
    }

    #[cold]
    fn update_prediction(&mut self) {
        self.waits_at_once = self.started_at.take().is_some_and(|start| start.elapsed() < AT_ONCE);
    }
}

//! The service thread: it makes progress for peers while the program is outside MPI, and sleeps otherwise.

use super::{Call, Gate};
use crate::{Error, ErrorClass, Result};
use rankwire_os::futex;
use rankwire_ring::Bell;
use std::thread::JoinHandle;
use std::time::{Duration, Instant};

/// A transfer takes several exchanges, and only the first comes with a summons.
const LINGER: Duration = Duration::from_micros(200);
const SHORTEST_NAP: Duration = Duration::from_micros(50);
const LONGEST_NAP: Duration = Duration::from_millis(500);
/// Ranks on other nodes cannot summon.
const LONGEST_POLLING_NAP: Duration = Duration::from_millis(2);

pub(super) type Service = JoinHandle<()>;

impl Call {
    /// Starts the service thread, unless it runs already. Peers wake it with `Engine::summon`.
    pub fn start_service(&mut self) -> Result<()> {
        if self.inside().service.is_none() {
            let gate = self.gate;
            let thread = rankwire_os::process::spawn_quiet_thread("rankwire", move || serve(gate));
            let refused =
                |error| Error::new(ErrorClass::Other, format!("cannot start a thread: {error}; see `ulimit -u`"));
            self.inside().service = Some(thread.map_err(refused)?);
        }
        Ok(())
    }

    pub fn stop_service(&mut self) {
        if let Some(thread) = self.inside().service.take() {
            self.summon(self.me());
            let _ = self.outside(|| thread.join());
        }
    }
}

fn serve(gate: &'static Gate) {
    // SAFETY: the seat below is cloned and dropped inside the gate, and this thread is new.
    let mut call = unsafe { gate.enter("the service thread") };
    let me = call.transport.shm.me.clone();
    let bell = &me.desk().service_bell;
    let mut busy_at = Instant::now();
    while call.inside().service.is_some() {
        // Deferred callbacks are left to the program's own threads.
        let moved = crate::Engine::progress(&mut call).unwrap_or_else(|error| {
            call.defer(|_| Err(error));
            false
        });
        if moved {
            me.desk().nudge();
        }
        if moved || bell.answer() != 0 {
            busy_at = Instant::now();
        }
        let idle = busy_at.elapsed();
        if call.is_wanted() {
            call.let_another_in();
        } else if idle < LINGER {
            call.with_gate_open(std::thread::yield_now);
        } else {
            let must_poll = call.transport.network.is_some() || !call.p2p.is_passive();
            let limit = (idle / 2).clamp(SHORTEST_NAP, if must_poll { LONGEST_POLLING_NAP } else { LONGEST_NAP });
            bell.arm();
            if !bell.is_rung() {
                call.with_gate_open(|| futex::wait(bell.futex_word(), Bell::ARMED, limit));
            }
            let _ = bell.disarm();
        }
    }
}

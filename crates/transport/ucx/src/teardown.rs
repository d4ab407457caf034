//! Ends a worker without tripping UCX's assertions, here or in a peer.

use crate::api;
use crate::callbacks::on_done;
use crate::worker::{Held, Operation, Worker};
use rankwire_engine::Place;
use std::time::{Duration, Instant};

impl Drop for Worker {
    fn drop(&mut self) {
        /// Forced closes need no peer, so they end in a few rounds.
        const ROUNDS: usize = 10_000;
        /// The longest wait for unfinished handshakes. It runs out only if a peer has left MPI and has not exited.
        const HANDSHAKE_TIME: Duration = Duration::from_secs(1);
        if !self.worker.is_null() {
            let parameters = self.parameters(on_done as *const (), Place::Host, api::CLOSE_BY_FORCE);
            // SAFETY: every handle is live, and none is used after it is closed.
            unsafe {
                self.in_flight.keys().for_each(|&request| (self.api.ucp_request_cancel)(self.worker, request));
                // UCX 1.13 aborts a peer that is replying to our handshake when we exit, so let handshakes finish.
                let start = Instant::now();
                while !self.in_flight.is_empty() && start.elapsed() < HANDSHAKE_TIME {
                    if !self.progress() {
                        std::thread::sleep(Duration::from_micros(100));
                    }
                }
                // Destroying the worker closes the endpoints too, but ends no request.
                let must_close = !self.in_flight.is_empty();
                for endpoint in std::mem::take(&mut self.closable).into_iter().filter(|_| must_close) {
                    let request = (self.api.ucp_ep_close_nbx)(endpoint.0, &parameters);
                    self.track(request, Operation::Close, Held::Nothing);
                }
                for _ in 0..ROUNDS {
                    if self.in_flight.is_empty() {
                        break;
                    }
                    self.progress();
                }
                while let Some((_, payload)) = self.next_arrival() {
                    self.recycle(payload);
                }
                std::mem::take(&mut self.resources).into_iter().for_each(|resource| self.release(resource));
                // The reply to a peer's late handshake may wait for a connection that the peer will never accept. UCX
                // aborts too if it must discard one, so such a worker is left to the end of the process.
                let parameters = self.parameters(on_done as *const (), Place::Host, 0);
                if !(self.api.ucp_worker_flush_nbx)(self.worker, &parameters).is_null() {
                    return;
                }
                (self.api.ucp_worker_destroy)(self.worker);
            }
        }
        if !self.context.is_null() {
            // SAFETY: the context's only worker is gone.
            unsafe { (self.api.ucp_cleanup)(self.context) };
        }
    }
}

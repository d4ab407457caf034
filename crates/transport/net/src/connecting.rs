//! Connecting to a peer on first use.
//!
//! The first packet to a peer is a handshake, and no other is taken until that has left, since UCX needs progress at
//! both ends to connect. Ranks start at times of their own, so a peer may have no address yet.

use crate::connection::Backoff;
use crate::contact::{CONTACT_KEY, Contact};
use crate::network::JobNetwork;
use crate::packets::HANDSHAKE;
use rankwire_engine::Header;
use rankwire_ucx::{Content, Endpoint};

impl JobNetwork {
    /// There is none before the peer has started MPI, or once it is lost.
    #[inline(always)]
    pub(crate) fn endpoint(&mut self, peer: u32) -> Option<Endpoint> {
        self.connection(peer).endpoint.or_else(|| self.connect(peer))
    }

    #[cold]
    fn connect(&mut self, peer: u32) -> Option<Endpoint> {
        let connection = self.connection(peer);
        if connection.loss.is_some() || !connection.lookup.get_or_insert_with(Backoff::new).is_due() {
            return None;
        }
        self.connecting.insert(peer);
        let contact = match self.peers.outsider(peer) {
            Some(outsider) => outsider.contact.clone(),
            // UCX would print a refused connection as an error.
            None if self.job.has_exited(peer) => {
                self.lose(peer, "it has exited");
                return None;
            }
            None => self.job.try_get(peer, CONTACT_KEY).unwrap_or_else(|error| self.end_job(&error.to_string()))?,
        };
        let Some(Contact { has_rdma, address }) = Contact::decode(&contact) else {
            let (theirs, ours) = (self.peers.describe(peer), self.peers.describe(self.job.rank()));
            self.end_job(&format!(
                "{theirs} and {ours} run different wire versions of Rankwire: install one version on all hosts"
            ));
        };
        let by_rdma = has_rdma && self.worker.has_rdma();
        let endpoint = self.worker.connect(address, by_rdma).inspect_err(|reason| self.lose(peer, reason)).ok()?;
        self.connection(peer).endpoint = Some(endpoint);
        if self.post(peer, endpoint, Header { kind: HANDSHAKE, ..Header::default() }, Content::Filled(0, &mut |_| {})) {
            self.set_connected(peer);
        }
        Some(endpoint)
    }

    pub(crate) fn set_connected(&mut self, peer: u32) {
        self.connection(peer).is_connected = true;
        if let Some(endpoint) =
            self.connection(peer).endpoint.filter(|_| self.connecting.remove(&peer) && self.notes_transports)
        {
            self.oob.transports.borrow_mut().add(self.worker.transports_to(endpoint));
        }
    }
}

//! The reader's end of an offer: a thread that waits in its handler, and sends pages of its memory.

use crate::walk::Memory;
use rankwire_stack::{Halt, PAGE};
use rustix::net::sockopt::{Timeout, set_socket_timeout};
use rustix::net::{RecvFlags, SendFlags, recv, send};
use std::os::fd::OwnedFd;
use std::time::Duration;

/// A thread that is silent for this long has been stopped.
const PATIENCE: Duration = Duration::from_secs(5);

/// The thread goes on when this is dropped.
pub struct Offer {
    pub halt: Halt,
    socket: OwnedFd,
    is_lost: bool,
}

impl Offer {
    pub fn accept(socket: OwnedFd) -> Option<Self> {
        let mut halt = Halt::default();
        set_socket_timeout(&socket, Timeout::Recv, Some(PATIENCE)).ok()?;
        let (len, _) = recv(&socket, bytemuck::bytes_of_mut(&mut halt), RecvFlags::empty()).ok()?;
        (len == size_of::<Halt>()).then_some(Self { halt, socket, is_lost: false })
    }
}

impl Memory for Offer {
    fn read_page(&mut self, address: u64, page: &mut [u8; PAGE]) -> bool {
        if self.is_lost {
            return false;
        }
        let asked = send(&self.socket, &address.to_ne_bytes(), SendFlags::NOSIGNAL);
        let len = asked.and_then(|_| recv(&self.socket, page, RecvFlags::empty())).map_or(0, |(len, _)| len);
        self.is_lost = len == 0;
        len == PAGE
    }
}

//! Tells the processes that have mapped an allocation when its owner has freed it.
//!
//! No driver reports a free, so the owner polls each allocation that it has exported. Importers connect to its
//! Unix socket and read a [`AllocationKey`] for each that is gone. The end of the stream means that the owner has left.

use std::hash::BuildHasher;
use std::io::{self, ErrorKind, Read};
use std::net::Shutdown;
use std::os::linux::net::SocketAddrExt;
use std::os::unix::net::{SocketAddr, UnixListener, UnixStream};
use std::sync::Arc;

use foldhash::HashMap;
use rankwire_os::process::is_same_user;
use rustix::io::Errno;
use rustix::net::SendFlags;

use crate::driver::{Allocation, Driver};
use crate::handle::AllocationKey;

fn address(port: u32) -> io::Result<SocketAddr> {
    SocketAddr::from_abstract_name(format!("rankwire-gpu-{port:08x}"))
}

/// The owner's end.
pub struct Publisher {
    port: u32,
    listener: UnixListener,
    exported: HashMap<AllocationKey, (&'static dyn Driver, Allocation)>,
    /// Kept until every importer that was waiting to connect has been accepted.
    freed: Vec<AllocationKey>,
    /// With the bytes that each has had no room for.
    importers: Vec<(UnixStream, Vec<u8>)>,
}

impl Publisher {
    pub fn new() -> io::Result<Self> {
        let (port, listener) = loop {
            let port = std::hash::RandomState::new().hash_one(0) as u32 | 1;
            match UnixListener::bind_addr(&address(port)?) {
                Err(error) if error.kind() == ErrorKind::AddrInUse => {}
                listener => break (port, listener?),
            }
        };
        listener.set_nonblocking(true)?;
        Ok(Self { port, listener, exported: HashMap::default(), freed: Vec::new(), importers: Vec::new() })
    }

    /// Names the socket. It is not zero.
    pub fn port(&self) -> u32 {
        self.port
    }

    pub fn exported_count(&self) -> usize {
        self.exported.len()
    }

    pub fn is_idle(&self) -> bool {
        self.exported.is_empty() && self.freed.is_empty() && self.importers.iter().all(|(_, unsent)| unsent.is_empty())
    }

    pub fn has(&self, name: &AllocationKey) -> bool {
        self.exported.contains_key(name)
    }

    pub fn add(&mut self, name: AllocationKey, driver: &'static dyn Driver, allocation: Allocation) {
        self.exported.insert(name, (driver, allocation));
    }

    /// Finds what has been freed, and tells the importers. It never waits for one.
    pub fn publish(&mut self) {
        let freed = self.exported.extract_if(|_, (driver, allocation)| !driver.still_has(allocation));
        self.freed.extend(freed.map(|(name, _)| name));
        // An importer connects before it maps, so it is among these if it has mapped anything that is now freed.
        if !self.freed.is_empty() && self.accept_all() {
            self.importers.iter_mut().for_each(|(_, unsent)| unsent.extend(bytemuck::cast_slice::<_, u8>(&self.freed)));
            self.freed.clear();
        }
        self.importers.retain_mut(|(socket, unsent)| {
            unsent.is_empty()
                || rustix::net::send(socket, unsent, SendFlags::DONTWAIT | SendFlags::NOSIGNAL)
                    .map_or_else(|error| error == Errno::AGAIN, |sent| (drop(unsent.drain(..sent)), true).1)
        });
    }

    fn accept_all(&mut self) -> bool {
        loop {
            match self.listener.accept() {
                Ok((socket, _)) => self.importers.extend(is_same_user(&socket).then(|| (socket, Vec::new()))),
                Err(error) => return error.kind() == ErrorKind::WouldBlock,
            }
        }
    }
}

impl Drop for Publisher {
    /// Closing would not do, since a child that the program has forked keeps the sockets open.
    fn drop(&mut self) {
        self.accept_all();
        self.importers.iter().for_each(|(socket, _)| _ = socket.shutdown(Shutdown::Both));
    }
}

/// An importer's end.
pub struct Subscription {
    pub port: u32,
    pub socket: Arc<UnixStream>,
    /// The start of a name.
    partial: Vec<u8>,
}

impl Subscription {
    pub fn new(port: u32) -> io::Result<Self> {
        let socket = UnixStream::connect_addr(&address(port)?)?;
        socket.set_nonblocking(true)?;
        let ours = is_same_user(&socket).then(|| Self { port, socket: Arc::new(socket), partial: Vec::new() });
        ours.ok_or_else(|| ErrorKind::PermissionDenied.into())
    }

    /// What has been freed since the last call. `None` once the owner has left.
    pub fn read(&mut self) -> Option<Vec<AllocationKey>> {
        (&*self.socket).read_to_end(&mut self.partial).err().filter(|error| error.kind() == ErrorKind::WouldBlock)?;
        let names: Vec<_> =
            self.partial.chunks_exact(size_of::<AllocationKey>()).map(bytemuck::pod_read_unaligned).collect();
        self.partial.drain(..size_of_val(&names[..]));
        Some(names)
    }
}

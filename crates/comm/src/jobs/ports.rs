//! Ports, and the calls that connect two groups through one or through the program's own socket.

use super::line;
use crate::Communicator;
use crate::communicator::Swap;
use crate::meeting::Meeting;
use crate::runtime::duplicate_descriptor;
use rankwire_engine::{Awaited, Call, Engine, Error, ErrorClass, Group, Rank, Result};
use rankwire_os::process::{is_same_user, random};
use std::cell::RefCell;
use std::collections::HashMap;
use std::io;
use std::os::fd::{AsFd, RawFd};
use std::os::unix::net::{UnixListener, UnixStream};
use std::rc::Rc;

const PREFIX: &str = "rankwire-port-";

/// A listening socket with a name that nobody can guess.
pub(super) struct Port {
    pub name: String,
    listener: UnixListener,
}

impl Port {
    pub fn open() -> Result<Self> {
        let name = format!("{PREFIX}{:016x}{:016x}", random(), random());
        let listener = line::listen(&name).and_then(|listener| listener.set_nonblocking(true).map(|()| listener));
        let refused = |error| Error::new(ErrorClass::Port, format!("cannot open a port: {error}"));
        Ok(Self { listener: listener.map_err(refused)?, name })
    }

    /// Waits for a caller of this user's, for as long as `check` passes.
    pub fn answer(
        &self,
        call: &mut Call,
        whom: &'static str,
        mut check: impl FnMut() -> Result<()>,
    ) -> Result<UnixStream> {
        let mut outcome = None;
        call.wait_until(Awaited::Other(whom), |_| {
            outcome = match self.listener.accept() {
                Ok((stream, _)) => is_same_user(&stream).then_some(Ok(stream)),
                Err(error) if error.kind() == io::ErrorKind::WouldBlock => check().err().map(Err),
                Err(error) => Some(Err(Error::new(ErrorClass::Port, format!("cannot accept a connection: {error}")))),
            };
            outcome.is_some()
        })?;
        outcome.expect("the wait ended with one")
    }
}

#[derive(Default)]
struct OpenPorts(RefCell<HashMap<String, Rc<Port>>>);

/// Returns the new port's name.
pub fn open_port(engine: &mut Engine) -> Result<String> {
    let port = Rc::new(Port::open()?);
    engine.extension::<OpenPorts>().0.borrow_mut().insert(port.name.clone(), port.clone());
    Ok(port.name.clone())
}

pub fn close_port(engine: &mut Engine, name: &str) -> Result<()> {
    engine.extension::<OpenPorts>().0.borrow_mut().remove(name).map(drop).ok_or_else(|| not_open(name))
}

fn not_open(name: &str) -> Error {
    Error::new(
        ErrorClass::Port,
        format!("{name:?} is not a port that this process has open: get one from MPI_Open_port"),
    )
}

pub(super) fn over<'a>(socket: impl AsFd + 'a, class: ErrorClass) -> Swap<'a> {
    Box::new(move |call, bytes| line::swap(call, &socket, bytes, class))
}

impl Communicator {
    /// Collective: waits for a group to connect. Only the root's `port` counts.
    pub fn accept(&self, call: &mut Call, root: Rank, port: Result<String>) -> Result<Self> {
        self.bridge_from(call, root, ErrorClass::Port, |call| {
            let (name, ports) = (port?, call.extension::<OpenPorts>());
            let find = || ports.0.borrow().get(&name).cloned().ok_or_else(|| not_open(&name));
            Ok(over(find()?.answer(call, "a connection to its port", || find().map(drop))?, ErrorClass::Port))
        })
    }

    /// Collective: connects to the group that accepts on a port. Only the root's `port` counts.
    pub fn connect(&self, call: &mut Call, root: Rank, port: Result<String>) -> Result<Self> {
        self.bridge_from(call, root, ErrorClass::Port, |call| {
            let name = port?;
            let dial = || {
                if name.starts_with(PREFIX) {
                    line::dial(&name)
                } else {
                    Err(io::Error::other("that is no port's name"))
                }
            };
            let stream = call.outside(dial).map_err(|error| {
                let problem = format!("cannot connect to the port {name:?} ({error})");
                Error::new(ErrorClass::Port, problem + ": it must be open, on this node, and this user's")
            })?;
            Ok(over(stream, ErrorClass::Port))
        })
    }

    /// An intercommunicator with the process at the other end of a connected socket.
    pub fn join(call: &mut Call, socket: RawFd) -> Result<Self> {
        let unusable = |error| Error::new(ErrorClass::Arg, format!("fd is {socket}, which cannot be used: {error}"));
        let socket = duplicate_descriptor(socket).map_err(unusable)?;
        let alone = Meeting::of_group(call, Group::consecutive(call.me(), 1), ())?;
        Self::bridge(call, &alone, Rank(0), ErrorClass::Other, |_| Ok(over(socket, ErrorClass::Other)))
    }

    /// Collective: waits until no member needs another any more. It is then as good as freed.
    pub fn disconnect(&self, call: &mut Call) -> Result<()> {
        self.gather_all(call, 0u8).map(drop)
    }
}

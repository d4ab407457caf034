//! Ports, and the calls that connect two groups through one or through the program's own socket.

use super::knocks::{distant_owner, knock, number_of};
use super::line;
use crate::Communicator;
use crate::communicator::{Swap, swap_with};
use crate::meeting::Meeting;
use crate::notes::Subject;
use crate::runtime::duplicate_descriptor;
use rankwire_engine::{Awaited, Call, Engine, Error, ErrorClass, Group, Peer, Rank, Result};
use rankwire_os::process::{is_same_user, random};
use std::cell::RefCell;
use std::collections::{HashMap, VecDeque};
use std::io;
use std::os::fd::{AsFd, RawFd};
use std::os::unix::net::UnixListener;
use std::rc::Rc;

pub(super) const PREFIX: &str = "rankwire-port-";

/// A listening socket with a name that nobody can guess. The name ends in its owner, so that a rank of the same job on
/// another node can knock with a note instead.
pub(super) struct Port {
    pub name: String,
    listener: UnixListener,
    /// Those on other nodes that wait to be accepted.
    knocks: RefCell<VecDeque<Peer>>,
}

impl Port {
    pub fn open(engine: &Engine) -> Result<Self> {
        let owner = engine.name_of(engine.me());
        let name = format!("{PREFIX}{:016x}{:016x}-{:x}-{}", random(), random(), owner.job, owner.rank);
        let listener = line::listen(&name).and_then(|listener| listener.set_nonblocking(true).map(|()| listener));
        let refused = |error| Error::new(ErrorClass::Port, format!("cannot open a port: {error}"));
        Ok(Self { listener: listener.map_err(refused)?, name, knocks: RefCell::default() })
    }

    /// Waits for a caller of this user's from outside `group`, for as long as `check` passes.
    pub fn answer(
        &self,
        call: &mut Call,
        group: &Group,
        whom: &'static str,
        check: impl Fn() -> Result<()>,
    ) -> Result<Swap<'static>> {
        let mut outcome = None;
        call.wait_until(Awaited::Other(whom), |engine| {
            outcome = self.caller(engine, group).transpose().or_else(|| check().err().map(Err));
            outcome.is_some()
        })?;
        outcome.expect("the wait ended with one")
    }

    fn caller(&self, engine: &mut Engine, group: &Group) -> Result<Option<Swap<'static>>> {
        if let Some(caller) = self.knocks.borrow_mut().pop_front() {
            Subject::Accepted(number_of(&self.name)).send(engine, caller)?;
            return swap_with(engine, group, caller, &self.name).map(Some);
        }
        match self.listener.accept() {
            Ok((stream, _)) => Ok(is_same_user(&stream).then(|| over(stream, ErrorClass::Port))),
            Err(error) if error.kind() == io::ErrorKind::WouldBlock => Ok(None),
            Err(error) => Err(Error::new(ErrorClass::Port, format!("cannot accept a connection: {error}"))),
        }
    }
}

#[derive(Default)]
pub(super) struct OpenPorts(RefCell<HashMap<String, Rc<Port>>>);

impl OpenPorts {
    /// False if no open port has this number.
    pub fn queue(&self, number: u32, caller: Peer) -> bool {
        let ports = self.0.borrow();
        let port = ports.values().find(|port| number_of(&port.name) == number);
        port.map(|port| port.knocks.borrow_mut().push_back(caller)).is_some()
    }
}

/// Returns the new port's name.
pub fn open_port(engine: &mut Engine) -> Result<String> {
    let port = Rc::new(Port::open(engine)?);
    engine.extension::<OpenPorts>().0.borrow_mut().insert(port.name.clone(), port.clone());
    Ok(port.name.clone())
}

pub fn close_port(engine: &mut Engine, name: &str) -> Result<()> {
    let port = engine.extension::<OpenPorts>().0.borrow_mut().remove(name).ok_or_else(|| not_open(name))?;
    port.knocks.take().into_iter().try_for_each(|caller| Subject::Refused(number_of(name)).send(engine, caller))
}

/// Nobody is left waiting at a port whose owner has finalized.
pub(crate) fn close_all_ports(engine: &mut Engine) -> Result<()> {
    let names: Vec<_> = engine.extension::<OpenPorts>().0.borrow().keys().cloned().collect();
    names.iter().try_for_each(|name| close_port(engine, name))
}

fn not_open(name: &str) -> Error {
    Error::new(
        ErrorClass::Port,
        format!("{name:?} is not a port that this process has open: get one from MPI_Open_port"),
    )
}

fn over<'a>(socket: impl AsFd + 'a, class: ErrorClass) -> Swap<'a> {
    Box::new(move |call, bytes| line::swap(call, &socket, bytes, class))
}

impl Communicator {
    /// Collective: waits for a group to connect. Only the root's `port` counts.
    pub fn accept(&self, call: &mut Call, root: Rank, port: Result<String>) -> Result<Self> {
        self.bridge_from(call, root, ErrorClass::Port, |call| {
            let (name, ports) = (port?, call.extension::<OpenPorts>());
            let find = || ports.0.borrow().get(&name).cloned().ok_or_else(|| not_open(&name));
            find()?.answer(call, self.group(), "a connection to its port", || find().map(drop))
        })
    }

    /// Collective: connects to the group that accepts on a port. Only the root's `port` counts.
    pub fn connect(&self, call: &mut Call, root: Rank, port: Result<String>) -> Result<Self> {
        self.bridge_from(call, root, ErrorClass::Port, |call| {
            let name = port?;
            if let Some(owner) = distant_owner(call, &name) {
                if !knock(call, owner, &name)? {
                    let problem = format!("cannot connect to the port {name:?}: rank {} has closed it", owner.0);
                    return Err(Error::new(ErrorClass::Port, problem));
                }
                return swap_with(call, self.group(), owner, &name);
            }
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

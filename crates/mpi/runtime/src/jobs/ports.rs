//! Ports, and the calls that connect two groups through one or through the program's own socket.

use super::intercomm::{Exchange, connect_comm, connect_groups};
use super::listener::{self, Listener};
use super::socket;
use crate::process::duplicate_descriptor;
use rankwire_comm::{Communicator, Subgroup};
use rankwire_engine::{Awaited, Call, Engine, Error, ErrorClass, Group, Rank, Result};
use rankwire_os::limits;
use std::cell::RefCell;
use std::collections::HashMap;
use std::os::fd::{AsFd, RawFd};
use std::rc::Rc;
use std::time::Duration;

#[derive(Default)]
struct OpenPorts(RefCell<HashMap<String, Rc<Listener>>>);

/// Returns the new port's name.
pub fn open_port(engine: &mut Engine) -> Result<String> {
    let refused = |error| Error::new(ErrorClass::Port, format!("cannot open a port: {error}"));
    let port = Rc::new(Listener::open(true).map_err(refused)?);
    engine.extension::<OpenPorts>().0.borrow_mut().insert(port.name.clone(), port.clone());
    Ok(port.name.clone())
}

pub fn close_port(engine: &mut Engine, name: &str) -> Result<()> {
    engine.extension::<OpenPorts>().0.borrow_mut().remove(name).map(drop).ok_or_else(|| not_open(name))
}

/// Nobody is left waiting at a port whose owner has finalized.
pub fn close_all_ports(engine: &mut Engine) {
    engine.extension::<OpenPorts>().0.take();
}

/// Waits for a caller, for as long as `check` passes.
pub fn await_caller(
    call: &mut Call,
    port: &Listener,
    awaited: &'static str,
    check: impl Fn() -> Result<()>,
) -> Result<Exchange<'static>> {
    let failed = |error| Error::new(ErrorClass::Port, format!("cannot accept a connection: {}", limits::named(error)));
    loop {
        let mut outcome = None;
        call.wait_until(Awaited::Other(awaited), |_| {
            outcome = port.poll().map_err(failed).transpose().or_else(|| check().err().map(Err));
            outcome.is_some()
        });
        if let Some(socket) = port.admit(call, outcome.expect("the wait ended with one")?) {
            return Ok(over(socket, ErrorClass::Port));
        }
    }
}

fn not_open(name: &str) -> Error {
    Error::new(
        ErrorClass::Port,
        format!("{name:?} is not a port that this process has open: get one from MPI_Open_port"),
    )
}

fn over<'a>(socket: impl AsFd + 'a, class: ErrorClass) -> Exchange<'a> {
    Box::new(move |call, bytes| socket::exchange(call, &socket, bytes, class))
}

/// Collective: waits for a group to connect. Only the root's `port` counts.
pub fn accept(call: &mut Call, comm: &Communicator, root: Rank, port: Result<String>) -> Result<Communicator> {
    connect_comm(call, comm, root, |call| {
        let (name, ports) = (port?, call.extension::<OpenPorts>());
        let find = || ports.0.borrow().get(&name).cloned().ok_or_else(|| not_open(&name));
        await_caller(call, &*find()?, "a connection to its port", || find().map(drop))
    })
}

/// Collective: connects to the group that accepts on a port, unless that takes longer than the timeout. Only the
/// root's `port` and timeout count.
pub fn connect(
    call: &mut Call,
    comm: &Communicator,
    root: Rank,
    port: Result<(String, Option<Duration>)>,
) -> Result<Communicator> {
    connect_comm(call, comm, root, |call| {
        let (name, timeout) = port?;
        let failed = |why| Error::new(ErrorClass::Port, format!("cannot connect to the port {name:?}: {why}"));
        let timeout = timeout.unwrap_or(Duration::from_secs(call.settings().connect_timeout.into()));
        let stream = listener::dial(call, &name, true, timeout).map_err(failed)?;
        Ok(over(stream, ErrorClass::Port))
    })
}

/// An intercommunicator with the process at the other end of a connected socket.
pub fn join(call: &mut Call, socket: RawFd) -> Result<Communicator> {
    let unusable = |error| Error::new(ErrorClass::Arg, format!("fd is {socket}, which cannot be used: {error}"));
    let socket = duplicate_descriptor(socket).map_err(unusable)?;
    let alone = Subgroup::of_group(call, Group::consecutive(call.me(), 1), ())?;
    connect_groups(call, &alone, Rank(0), |_| Ok(over(socket, ErrorClass::Other)))
}

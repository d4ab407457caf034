//! Published names. Each is a socket of its publisher's that answers with the port, so it goes when the publisher does.

use super::line::{Server, dial};
use rankwire_engine::{Call, Engine, Error, ErrorClass, Result};
use std::cell::RefCell;
use std::collections::HashMap;
use std::io::{self, Read};
use std::time::Duration;

/// The most bytes in a service's name and in a port's.
const LONGEST: usize = 1024;

#[derive(Default)]
struct Published(RefCell<HashMap<String, Server>>);

/// A socket's name is too short for the service's, so it holds an FNV-1a hash, and the answer repeats the service.
fn socket_name(service: &str) -> String {
    let hash = service
        .bytes()
        .fold(0xcbf2_9ce4_8422_2325, |hash, byte| (hash ^ u64::from(byte)).wrapping_mul(0x100_0000_01b3));
    format!("rankwire-name-{}-{hash:016x}", rustix::process::geteuid().as_raw())
}

/// Lets this user's jobs on this node look `service` up.
pub fn publish_name(engine: &mut Engine, service: &str, port: &str) -> Result<()> {
    let refuse = |why: &str| Error::new(ErrorClass::Service, format!("cannot publish {service:.100?}: {why}"));
    if service.len().max(port.len()) > LONGEST {
        return Err(refuse(&format!("a name and a port may each have {LONGEST} bytes")));
    }
    let answer = format!("{service}\0{port}");
    let send =
        move |stream: &_| Ok(rustix::net::send(stream, answer.as_bytes(), rustix::net::SendFlags::NOSIGNAL).map(drop)?);
    let server = Server::start(&socket_name(service), send).map_err(|error| match error.kind() {
        io::ErrorKind::AddrInUse => refuse("it is published already; unpublish it, or choose another name"),
        _ => refuse(&error.to_string()),
    })?;
    engine.extension::<Published>().0.borrow_mut().insert(service.into(), server);
    Ok(())
}

pub fn unpublish_name(engine: &mut Engine, service: &str) -> Result<()> {
    let unknown = || Error::new(ErrorClass::Service, format!("this process has not published {service:?}"));
    engine.extension::<Published>().0.borrow_mut().remove(service).map(drop).ok_or_else(unknown)
}

pub fn lookup_name(call: &mut Call, service: &str) -> Result<String> {
    let ask = || {
        let stream = dial(&socket_name(service))?;
        stream.set_read_timeout(Some(Duration::from_secs(20)))?;
        io::read_to_string(stream.take(2 * LONGEST as u64 + 1))
    };
    let answer = call.outside(ask).unwrap_or_default();
    let unknown = || {
        Error::new(ErrorClass::Name, format!("no running job of this user's on this node has published {service:?}"))
    };
    answer.split_once('\0').filter(|(name, _)| *name == service).map(|(_, port)| port.into()).ok_or_else(unknown)
}

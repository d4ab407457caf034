//! Published names. Each is a socket of its publisher's that answers with the port, so it goes when the publisher does.
//!
//! On the publisher's host the socket's name follows from the service's. For other hosts the publisher also listens by
//! TCP, and says where in a file of a shared folder. A file that outlives it leads nowhere, and so does no harm.

use super::listener::{self, Listener};
use super::socket::{Server, dial};
use rankwire_engine::{Call, Engine, Error, ErrorClass, Result};
use rankwire_os::process::spawn_quiet_thread;
use std::cell::RefCell;
use std::collections::HashMap;
use std::fs::{DirBuilder, File};
use std::io::{self, Read, Write};
use std::net::TcpStream;
use std::os::unix::fs::{DirBuilderExt, OpenOptionsExt};
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

/// The most bytes in a service's name and in a port's.
const LONGEST: usize = 1024;
const TIMEOUT: Duration = Duration::from_secs(20);

#[derive(Default)]
struct Published(RefCell<HashMap<String, (Server, Option<Advert>)>>);

/// A name as other hosts see it, until this is dropped.
struct Advert {
    listener: Arc<Listener>,
    file: PathBuf,
}

impl Advert {
    fn post(file: PathBuf, answer: String) -> io::Result<Self> {
        let advert = Self { listener: Arc::new(Listener::open(true)?), file };
        DirBuilder::new().recursive(true).mode(0o700).create(advert.file.with_file_name(""))?;
        let mut file = File::options().write(true).create(true).truncate(true).mode(0o600).open(&advert.file)?;
        file.write_all(advert.listener.name.as_bytes())?;
        let listener = advert.listener.clone();
        spawn_quiet_thread("rankwire", move || listener.serve(answer.as_bytes()))?;
        Ok(advert)
    }
}

impl Drop for Advert {
    fn drop(&mut self) {
        self.listener.close();
        let _ = std::fs::remove_file(&self.file);
    }
}

/// A socket's name is too short for the service's, so it holds an FNV-1a hash, and the answer repeats the service.
fn socket_name(service: &str) -> String {
    let hash = service
        .bytes()
        .fold(0xcbf2_9ce4_8422_2325, |hash, byte| (hash ^ u64::from(byte)).wrapping_mul(0x100_0000_01b3));
    format!("rankwire-name-{}-{hash:016x}", rustix::process::geteuid().as_raw())
}

fn file_of(engine: &Engine, service: &str) -> Option<PathBuf> {
    let chosen = Some(PathBuf::from(&engine.settings().name_folder)).filter(|folder| folder.as_os_str() != "auto");
    Some(chosen.or_else(|| Some(std::env::home_dir()?.join(".cache/rankwire/names")))?.join(socket_name(service)))
}

/// Lets this user's jobs look `service` up.
pub fn publish_name(call: &mut Call, service: &str, port: &str) -> Result<()> {
    const TAKEN: &str = "it is published already; unpublish it, or choose another name";
    let refuse = |why: &str| Error::new(ErrorClass::Service, format!("cannot publish {service:.100?}: {why}"));
    if service.len().max(port.len()) > LONGEST {
        return Err(refuse(&format!("a name and a port may each have {LONGEST} bytes")));
    }
    if ask_another_host(call, service).is_some() {
        return Err(refuse(TAKEN));
    }
    let answer = format!("{service}\0{port}");
    let bytes = answer.clone().into_bytes();
    let send = move |stream: &_| Ok(rustix::net::send(stream, &bytes, rustix::net::SendFlags::NOSIGNAL).map(drop)?);
    let server = Server::start(&socket_name(service), send).map_err(|error| match error.kind() {
        io::ErrorKind::AddrInUse => refuse(TAKEN),
        _ => refuse(&error.to_string()),
    })?;
    // With no home to write in, the name still serves this host. A folder that the user has named must work.
    let advert = match file_of(call, service).map(|file| Advert::post(file, answer)) {
        Some(Err(error)) if call.settings().name_folder != "auto" => {
            return Err(refuse(&format!("RANKWIRE_NAME_FOLDER cannot be written: {error}")));
        }
        advert => advert.and_then(io::Result::ok),
    };
    call.extension::<Published>().0.borrow_mut().insert(service.into(), (server, advert));
    Ok(())
}

pub fn unpublish_name(engine: &mut Engine, service: &str) -> Result<()> {
    let unknown = || Error::new(ErrorClass::Service, format!("this process has not published {service:?}"));
    engine.extension::<Published>().0.borrow_mut().remove(service).map(drop).ok_or_else(unknown)
}

/// Leaves no file behind. The names last on this host until the process exits.
pub fn withdraw_from_other_hosts(engine: &mut Engine) {
    engine.extension::<Published>().0.borrow_mut().values_mut().for_each(|(_, advert)| *advert = None);
}

pub fn lookup_name(call: &mut Call, service: &str) -> Result<String> {
    let ask_here = || {
        let stream = dial(&socket_name(service)).ok()?;
        stream.set_read_timeout(Some(TIMEOUT)).ok()?;
        port_in(stream, service)
    };
    call.unlocked(ask_here).or_else(|| ask_another_host(call, service)).ok_or_else(|| {
        let where_else = "another host's names are found through a shared home folder, or RANKWIRE_NAME_FOLDER";
        Error::new(ErrorClass::Name, format!("no running job of this user's has published {service:?}; {where_else}"))
    })
}

fn ask_another_host(call: &mut Call, service: &str) -> Option<String> {
    let file = file_of(call, service)?;
    // Opening the folder makes NFS forget that the file was missing.
    let name = call
        .unlocked(|| std::fs::read_dir(file.with_file_name("")).and_then(|_| std::fs::read_to_string(&file)))
        .ok()?;
    let stream = TcpStream::from(listener::dial(call, &name, false, TIMEOUT).ok()?);
    stream.set_nonblocking(false).and(stream.set_read_timeout(Some(TIMEOUT))).ok()?;
    call.unlocked(|| port_in(stream, service))
}

fn port_in(answer: impl Read, service: &str) -> Option<String> {
    let answer = io::read_to_string(answer.take(2 * LONGEST as u64 + 1)).ok()?;
    answer.split_once('\0').filter(|(name, _)| *name == service).map(|(_, port)| port.into())
}

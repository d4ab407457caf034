//! The key-value store of a PMI-1 launcher: Rankwire's, Hydra, Flux, or `srun --mpi=pmi2`.

use crate::connection::{Connection, TIMEOUT};
use crate::protocol::{Cause, Usage};
use crate::store::{RankInfo, Store};
use crate::{Context, PmiError, Result, mapping, protocol};
use rankwire_os::signal_safe::ShortText;
use std::net::TcpStream;
use std::os::fd::{OwnedFd, RawFd};

/// A value travels as hexadecimal in pieces that fit the launcher's limit. Each starts with one of these marks.
const MORE: char = 'm';
const LAST: char = 'z';

pub struct Pmi1 {
    connection: Connection,
    rank: u32,
    name: String,
    piece_bytes: usize,
    /// Whether the launcher is Rankwire's, which takes more requests.
    is_native: bool,
}

impl Pmi1 {
    /// The store of Rankwire's launcher, whose limits need no asking.
    pub fn native(connection: Connection, rank: u32) -> Self {
        Self { connection, rank, name: "job".into(), piece_bytes: piece_bytes(protocol::MAX_VALUE), is_native: true }
    }

    /// Hydra's other mode: connect to `address`, say which process this is, and be told the rank and the size.
    pub fn dial(address: &str, id: u32) -> Result<(Self, RankInfo)> {
        let socket = TcpStream::connect(address).context("cannot connect")?;
        let _ = socket.set_nodelay(true);
        let connection = Connection::new(socket);
        connection.call(&format!("cmd=initack pmiid={id}"), "initack", Some(TIMEOUT))?;
        let next = || connection.exchange(None, Some(TIMEOUT)).map(|(line, _)| line);
        let (size, rank, _debug) = (next()?.require("size")?, next()?.require("rank")?, next()?);
        Self::init(connection, rank, size)
    }

    pub fn init(connection: Connection, rank: u32, size: u32) -> Result<(Self, RankInfo)> {
        RankInfo::check(rank, size)?;
        let ask = |request, reply| connection.call(request, reply, Some(TIMEOUT));
        ask("cmd=init pmi_version=1 pmi_subversion=1", "response_to_init")?;
        let piece_bytes = piece_bytes(ask("cmd=get_maxes", "maxes")?.require("vallen_max")?);
        let name = ask("cmd=get_my_kvsname", "my_kvsname")?.require("kvsname")?;
        // Launchers answer -1 for what they do not know.
        let appnum = ask("cmd=get_appnum", "appnum")?.require("appnum").unwrap_or(0);
        let universe_size = ask("cmd=get_universe_size", "universe_size")?.require("size").unwrap_or(size);
        let store = Self { connection, rank, name, piece_bytes, is_native: false };
        let nodes = store.look_up(mapping::KEY)?.and_then(|text| mapping::parse(&text, size));
        Ok((store, RankInfo { rank, size, appnum, universe_size, nodes }))
    }

    fn look_up(&self, key: &str) -> Result<Option<String>> {
        let (reply, _) = self.connection.exchange(Some(&format!("cmd=get kvsname={} key={key}", self.name)), None)?;
        Ok(reply.field("value").filter(|_| reply.succeeded()).map(String::from))
    }
}

/// Leaves room for the mark, and for the rest of the line, which some launchers count against the same limit.
fn piece_bytes(longest_value: usize) -> usize {
    (longest_value.min(protocol::MAX_VALUE) * 3 / 8).max(1)
}

impl Store for Pmi1 {
    fn put(&self, key: &str, value: &[u8]) -> Result<()> {
        let last = value.len().saturating_sub(1) / self.piece_bytes;
        for index in 0..=last {
            let piece = hex::encode(value.chunks(self.piece_bytes).nth(index).unwrap_or_default());
            let (name, rank, mark) = (&self.name, self.rank, if index == last { LAST } else { MORE });
            let request = format!("cmd=put kvsname={name} key={key}.{rank}.{index} value={mark}{piece}");
            self.connection.call(&request, "put_result", None)?;
        }
        Ok(())
    }

    fn fence(&self) -> Result<()> {
        self.connection.call("cmd=barrier_in", "barrier_out", None).map(drop)
    }

    fn get(&self, rank: u32, key: &str) -> Result<Vec<u8>> {
        let mut value = Vec::new();
        for index in 0.. {
            let piece = self.look_up(&format!("{key}.{rank}.{index}"))?;
            let piece = piece.ok_or_else(|| PmiError("it was not published before the last fence".into()))?;
            value.extend(hex::decode(piece.trim_start_matches([MORE, LAST])).context("it is damaged")?);
            if !piece.starts_with(MORE) {
                break;
            }
        }
        Ok(value)
    }

    fn host_name(&self, node: u32) -> Option<String> {
        self.look_up(&format!("{}{node}", protocol::HOST_KEY)).ok().flatten()
    }

    fn publish(&self) -> Result<()> {
        if self.is_native { self.connection.send("cmd=rankwire_publish") } else { self.fence() }
    }

    fn try_get(&self, rank: u32, key: &str) -> Result<Option<Vec<u8>>> {
        let is_there = !self.is_native || self.look_up(&format!("{key}.{rank}.0"))?.is_some();
        is_there.then(|| self.get(rank, key)).transpose()
    }

    fn has_exited(&self, rank: u32) -> bool {
        self.is_native && matches!(self.look_up(&format!("{}{rank}", protocol::EXITED_KEY)), Ok(Some(_)))
    }

    fn abort(&self, code: u8, cause: Cause) {
        let cause = if self.is_native && cause == Cause::Failure { " cause=failure" } else { "" };
        self.connection.send_last(ShortText::new(format_args!("cmd=abort exitcode={code}{cause}\n")).as_str());
    }

    fn profile_file(&self) -> Result<Option<OwnedFd>> {
        if self.is_native { Ok(self.connection.exchange(Some("cmd=rankwire_profile"), None)?.1) } else { Ok(None) }
    }

    fn socket_for_stacks(&self) -> Option<RawFd> {
        self.is_native.then(|| self.connection.descriptor())
    }

    fn report(&self, usage: Usage) {
        if self.is_native {
            let _ = self.connection.send(&format!("cmd=rankwire_usage usage={}", usage.word()));
        }
    }

    fn finalize(&self) {
        if !self.is_native {
            let _ = self.connection.call("cmd=finalize", "finalize_ack", Some(TIMEOUT));
        }
    }
}

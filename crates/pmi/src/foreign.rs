//! Joining under another launcher, which provides only a store: the ranks make the rest among themselves.
//!
//! Each rank publishes a card. Rank 0's gives the job its id and secret, and the first rank of each node hands the
//! node's shared memory to the others over an abstract socket.

use crate::connection::{self, Connection, PATIENCE};
use crate::detect::Foreign;
use crate::job::{Job, Origin, Store, new_memory, new_secret};
use crate::pmi1::Pmi1;
use crate::pmix::Pmix;
use crate::{Context, MAX_RANKS, PmiError, Result, mapping};
use rankwire_os::{descriptors, process};
use rustix::event::PollFlags;
use std::os::fd::{AsFd, OwnedFd};
use std::os::linux::net::SocketAddrExt;
use std::os::unix::net::{SocketAddr, UnixListener};

const CARD_KEY: &str = "rankwire-card";

/// What a launcher says about a rank.
pub struct Place {
    pub rank: u32,
    pub size: u32,
    pub appnum: u32,
    pub universe_size: u32,
    pub nodes: Option<Vec<u32>>,
}

impl Place {
    pub fn check(rank: u32, size: u32) -> Result<()> {
        if rank < size && size <= MAX_RANKS {
            return Ok(());
        }
        Err(PmiError(format!("it calls this rank {rank} of {size}; a job has 1 to {MAX_RANKS} ranks, counted from 0")))
    }
}

struct Card {
    id: u64,
    secret: u128,
    host: String,
}

impl Card {
    fn socket(&self) -> String {
        format!("rankwire-memory-{:016x}", self.id)
    }

    fn encode(&self) -> Vec<u8> {
        [&self.id.to_le_bytes()[..], &self.secret.to_le_bytes(), self.host.as_bytes()].concat()
    }

    fn of(store: &dyn Store, rank: u32) -> Result<Self> {
        let bytes = store.get(rank, CARD_KEY).context(&format!("rank {rank} does not seem to use Rankwire"))?;
        let card = bytes.split_first_chunk().and_then(|(id, rest)| {
            let (secret, host) = rest.split_first_chunk()?;
            let host = String::from_utf8_lossy(host).into_owned();
            Some(Self { id: u64::from_le_bytes(*id), secret: u128::from_le_bytes(*secret), host })
        });
        card.ok_or_else(|| PmiError(format!("rank {rank} uses another version of Rankwire")))
    }
}

pub fn join(launcher: Foreign) -> Result<Job> {
    match launcher {
        Foreign::Socket { socket, rank, size } => {
            let doing =
                "cannot talk to the launcher on PMI_FD (launchers other than Rankwire's serve one MPI program a rank)";
            meet(Origin::Pmi1, Pmi1::greet(Connection::new(socket), rank, size).context(doing)?)
        }
        Foreign::Port { address, id } => {
            let doing = format!("cannot talk to the launcher at PMI_PORT={address}");
            meet(Origin::Pmi1, Pmi1::dial(&address, id).context(&doing)?)
        }
        Foreign::Pmix => meet(Origin::Pmix, Pmix::connect().context("cannot talk to the launcher that set PMIX_RANK")?),
    }
}

fn meet(origin: Origin, (store, place): (impl Store + 'static, Place)) -> Result<Job> {
    let Place { rank, size, appnum, universe_size, nodes } = place;
    let own = Card { id: process::random(), secret: new_secret(), host: process::host_name() };
    let listener = SocketAddr::from_abstract_name(own.socket()).and_then(|address| UnixListener::bind_addr(&address));
    let listener = listener.context("cannot make a Unix socket")?;
    store.put(CARD_KEY, &own.encode()).and_then(|()| store.fence()).context("cannot meet the other ranks")?;
    let nodes = match nodes {
        Some(nodes) => nodes,
        None => {
            let hosts = (0..size).map(|rank| Card::of(&store, rank).map(|card| card.host));
            mapping::number_in_order(hosts.collect::<Result<Vec<_>>>()?)
        }
    };
    let Card { id, secret, .. } = Card::of(&store, 0)?;
    let neighbours: Vec<u32> = (0..size).filter(|&other| nodes[other as usize] == nodes[rank as usize]).collect();
    let memory = match neighbours[0] {
        first if first == rank => serve_memory(&listener, secret, neighbours.len() - 1),
        first => fetch_memory(&Card::of(&store, first)?, secret),
    };
    let memory = memory.context(
        "cannot share memory with this node's other ranks (under this launcher they need one user and one network \
         namespace; Rankwire's mpirun does not)",
    )?;
    let (store, finalized) = (Box::new(store), false.into());
    Ok(Job { origin, id, secret, rank, appnum, universe_size, nodes, memory, store, finalized })
}

fn serve_memory(listener: &UnixListener, secret: u128, mut expected: usize) -> Result<OwnedFd> {
    let memory = new_memory()?;
    while expected > 0 {
        connection::wait(listener, PollFlags::IN, Some(PATIENCE))?;
        let (socket, _) = listener.accept().context("cannot accept a connection")?;
        if !process::is_same_user(&socket) {
            continue;
        }
        let request =
            Connection::new(socket.try_clone().context("cannot keep a connection")?).exchange(None, Some(PATIENCE));
        if request.and_then(|(line, _)| line.require("secret")) == Ok(secret) {
            descriptors::send(&socket, b"cmd=rankwire_memory\n", memory.as_fd()).context("cannot send the memory")?;
            expected -= 1;
        }
    }
    Ok(memory)
}

fn fetch_memory(first: &Card, secret: u128) -> Result<OwnedFd> {
    let connection = Connection::to_own_socket(&first.socket()).context("cannot connect to the first")?;
    let (_, memory) = connection.exchange(Some(&format!("cmd=rankwire_memory secret={secret}")), Some(PATIENCE))?;
    memory.ok_or_else(|| PmiError("its descriptor did not arrive".into()))
}

pub fn host_name(job: &Job, node: u32) -> Option<String> {
    let rank = job.nodes.iter().position(|&other| other == node)?;
    Card::of(&*job.store, rank as u32).ok().map(|card| card.host)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn memory_goes_only_to_a_holder_of_the_secret() {
        let card = Card { id: process::random(), secret: 0, host: String::new() };
        let listener = UnixListener::bind_addr(&SocketAddr::from_abstract_name(card.socket()).unwrap()).unwrap();
        let server = std::thread::spawn(move || serve_memory(&listener, 42, 1).unwrap());
        assert_eq!(fetch_memory(&card, 41).unwrap_err().0, "the connection was closed");
        let inode = |file: OwnedFd| rustix::fs::fstat(file).unwrap().st_ino;
        assert_eq!(inode(fetch_memory(&card, 42).unwrap()), inode(server.join().unwrap()));
    }
}

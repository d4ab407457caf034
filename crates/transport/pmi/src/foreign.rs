//! Joining under another launcher, which provides only a store: the ranks make the rest among themselves.
//!
//! Each rank publishes a business card, and the first rank of each node passes the node's shared memory to the
//! others over an abstract socket.

use crate::business_card::{BusinessCard, CARD_KEY};
use crate::connection::{self, Connection, TIMEOUT};
use crate::detect::Foreign;
use crate::job::{Job, LauncherKind, new_memory, new_secret};
use crate::pmi1::Pmi1;
use crate::pmix::Pmix;
use crate::store::{RankInfo, Store};
use crate::{Context, PmiError, Result, mapping};
use rankwire_os::{descriptors, process};
use rustix::event::PollFlags;
use std::os::fd::{AsFd, OwnedFd};
use std::os::linux::net::SocketAddrExt;
use std::os::unix::net::{SocketAddr, UnixListener};

pub fn join(launcher: Foreign) -> Result<Job> {
    match launcher {
        Foreign::Socket { socket, rank, size } => {
            let doing =
                "cannot talk to the launcher on PMI_FD (launchers other than Rankwire's serve one MPI program a rank)";
            wire_up(LauncherKind::Pmi1, Pmi1::init(Connection::new(socket), rank, size).context(doing)?)
        }
        Foreign::Port { address, id } => {
            let doing = format!("cannot talk to the launcher at PMI_PORT={address}");
            wire_up(LauncherKind::Pmi1, Pmi1::dial(&address, id).context(&doing)?)
        }
        Foreign::Pmix => {
            wire_up(LauncherKind::Pmix, Pmix::connect().context("cannot talk to the launcher that set PMIX_RANK")?)
        }
    }
}

fn wire_up(origin: LauncherKind, (store, rank_info): (impl Store + 'static, RankInfo)) -> Result<Job> {
    let RankInfo { rank, size, appnum, universe_size, nodes } = rank_info;
    let own = BusinessCard { id: process::random(), secret: new_secret(), host: process::host_name() };
    let listener = SocketAddr::from_abstract_name(own.socket()).and_then(|address| UnixListener::bind_addr(&address));
    let listener = listener.context("cannot make a Unix socket")?;
    store.put(CARD_KEY, &own.encode()).and_then(|()| store.fence()).context("cannot meet the other ranks")?;
    let nodes = match nodes {
        Some(nodes) => nodes,
        None => {
            let hosts = (0..size).map(|rank| BusinessCard::of(&store, rank).map(|card| card.host));
            mapping::number_in_order(hosts.collect::<Result<Vec<_>>>()?)
        }
    };
    let BusinessCard { id, secret, .. } = BusinessCard::of(&store, 0)?;
    let neighbours: Vec<u32> = (0..size).filter(|&other| nodes[other as usize] == nodes[rank as usize]).collect();
    let memory = match neighbours[0] {
        first if first == rank => serve_memory(&listener, secret, neighbours.len() - 1),
        first => fetch_memory(&BusinessCard::of(&store, first)?, secret),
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
        connection::wait(listener, PollFlags::IN, Some(TIMEOUT))?;
        let (socket, _) = listener.accept().context("cannot accept a connection")?;
        if !process::is_same_user(&socket) {
            continue;
        }
        let request =
            Connection::new(socket.try_clone().context("cannot keep a connection")?).exchange(None, Some(TIMEOUT));
        if request.and_then(|(line, _)| line.require("secret")) == Ok(secret) {
            descriptors::send(&socket, b"cmd=rankwire_memory\n", memory.as_fd()).context("cannot send the memory")?;
            expected -= 1;
        }
    }
    Ok(memory)
}

fn fetch_memory(first: &BusinessCard, secret: u128) -> Result<OwnedFd> {
    let connection = Connection::to_own_socket(&first.socket()).context("cannot connect to the first")?;
    let (_, memory) = connection.exchange(Some(&format!("cmd=rankwire_memory secret={secret}")), Some(TIMEOUT))?;
    memory.ok_or_else(|| PmiError("its descriptor did not arrive: raise the limit on open files (ulimit -n)".into()))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn memory_goes_only_to_a_holder_of_the_secret() {
        let card = BusinessCard { id: process::random(), secret: 0, host: String::new() };
        let listener = UnixListener::bind_addr(&SocketAddr::from_abstract_name(card.socket()).unwrap()).unwrap();
        let server = std::thread::spawn(move || serve_memory(&listener, 42, 1).unwrap());
        assert_eq!(fetch_memory(&card, 41).unwrap_err().0, "the connection was closed");
        let inode = |file: OwnedFd| rustix::fs::fstat(file).unwrap().st_ino;
        assert_eq!(inode(fetch_memory(&card, 42).unwrap()), inode(server.join().unwrap()));
    }
}

//! Passing jobs' shared-memory files to the processes of other jobs.

use super::socket::{Server, dial};
use rankwire_engine::{Call, Engine, Error, ErrorClass, Result};
use rankwire_os::descriptors;
use std::collections::BTreeSet;
use std::io;
use std::os::fd::{AsFd, OwnedFd};

/// Gives the files to whoever of this user's asks, until it is dropped.
pub struct FileServer {
    _server: Server,
}

fn socket_name(token: u64) -> String {
    format!("rankwire-files-{token:016x}")
}

impl FileServer {
    pub fn open(engine: &Engine, token: u64, jobs: impl Iterator<Item = u64>) -> Result<Self> {
        let copy = |job| Some(engine.transport.job_file(job)?.try_clone_to_owned().map(|file| (job, file)));
        let files = jobs.collect::<BTreeSet<_>>().into_iter().filter_map(copy).collect::<io::Result<Vec<_>>>();
        let server = files.and_then(|files| {
            Server::start(&socket_name(token), move |stream| {
                files
                    .iter()
                    .try_for_each(|(job, file)| descriptors::send(stream, &job.to_ne_bytes(), file.as_fd()).map(drop))
            })
        });
        let failed = |error: io::Error| {
            Error::new(
                ErrorClass::Other,
                format!("cannot offer shared memory to the other job: {}", rankwire_os::limits::named(error)),
            )
        };
        Ok(Self { _server: server.map_err(failed)? })
    }

    /// Adopts the jobs in another process's file server.
    pub fn fetch(call: &mut Call, token: u64) -> Result<()> {
        let files = call.unlocked(|| receive_files(token)).map_err(|error| {
            Error::new(ErrorClass::Other, format!("cannot get the other job's shared memory: {error}"))
        })?;
        files.into_iter().try_for_each(|(job, file)| call.transport.adopt_job(job, file.into()))
    }
}

fn receive_files(token: u64) -> io::Result<Vec<(u64, OwnedFd)>> {
    let (stream, mut files) = (dial(&socket_name(token))?, Vec::new());
    loop {
        let mut job = [0; 8];
        match descriptors::receive(&stream, &mut job)? {
            (0, _) => return Ok(files),
            (8, Some(file)) => files.push((u64::from_ne_bytes(job), file)),
            _ => return Err(io::Error::other("a file did not arrive; see `ulimit -n`")),
        }
    }
}

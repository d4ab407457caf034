//! A collective transfer through aggregators, cut up as `rounds` says.
//!
//! In each round, ranks tell each other how much they have and where they will go on, send their runs to the
//! aggregators, and exchange the data. A rank whose disk or GPU fails still takes part in every round, so nobody waits for ever.

use std::io;

use bytemuck::Pod;
use rankwire_coll::{Blocks, Operation};
use rankwire_engine::{Buffer, Error, Mode, Pattern, Rank, Result, Tag};

use super::driver::Driver;
use super::memory::{lend, zeros};
use super::rounds::{Image, Rounds, Run, summary};
use crate::disk::Disk;
use crate::failure::{error_number, first_failure};
use crate::view::ViewRange;
use crate::{Direction, Hints};

const NOTHING_LEFT: u64 = u64::MAX;

pub async fn choose(driver: &mut Driver<'_>, region: &ViewRange, hints: &Hints) -> Result<Option<Rounds>> {
    Ok(Rounds::choose(&driver.all_gather(summary(region)).await?, hints))
}

/// Returns the bytes moved.
pub async fn transfer(
    driver: &mut Driver<'_>,
    rounds: Rounds,
    direction: Direction,
    mut region: ViewRange,
    buffer: &Buffer,
) -> Result<u64> {
    let mut errors = Errors::default();
    if direction == Direction::Read {
        let size = driver.on_disk(|disk| disk.size()).await;
        errors.disk = error_number(&size);
        region = region.part(0..region.bytes_before(size.unwrap_or(0)));
    }
    let (mut lowest, mut done) = (rounds.first, 0);
    while lowest != NOTHING_LEFT {
        let round = rounds.round_from(lowest);
        let mut part = rounds.part(&region.part(done..region.len), round);
        let mine = buffer.part(done..done + part.len);
        done += part.len;

        let next = if done < region.len { region.offset_of(done) } else { NOTHING_LEFT };
        let outgoing = part.run_bytes.iter().zip(&part.bytes).map(|(&runs, &bytes)| [runs, bytes, next]);
        let incoming = driver.all_to_all(outgoing.collect()).await?;
        let [run_bytes, bytes] = [0, 1].map(|field| incoming.iter().map(|each| each[field]).collect::<Vec<_>>());
        lowest = incoming.iter().map(|each| each[2]).min().unwrap_or(NOTHING_LEFT);

        let runs = driver.exchange(&mut part.runs, &part.run_bytes, &run_bytes).await?;
        let window = rounds.window_of(driver.shared.comm.rank().0 as usize, round).filter(|_| !runs.is_empty());
        if direction == Direction::Write {
            let mut data = errors.keep_own(driver.load(&mine).await).map_or_else(|| zeros(mine.len()), Ok)?;
            let data = driver.exchange(&mut data, &part.bytes, &bytes).await?;
            if let Some(window) = window {
                errors.keep_disk(driver.on_disk(move |disk| write(disk, window, &runs, &data)).await);
            }
        } else {
            let data = match window {
                Some(window) => errors.keep_disk(driver.on_disk(move |disk| read(disk, window, &runs)).await),
                None => Some(Vec::new()),
            };
            let mut data = data.map_or_else(|| zeros(bytes.iter().sum()), Ok)?;
            let mut data = driver.exchange(&mut data, &bytes, &part.bytes).await?;
            errors.keep_own(driver.store(&mut data, &mine).await);
        }
    }
    let agreed = first_failure(driver.all_gather(errors.disk).await?);
    agreed.map_err(|error| driver.shared.failure(direction.verb(), &error))?;
    errors.own.map_or(Ok(done), Err)
}

#[derive(Default)]
struct Errors {
    /// As `error_number` gives it.
    disk: u64,
    /// A failure to reach this rank's buffer.
    own: Option<Error>,
}

impl Errors {
    fn keep_own<T>(&mut self, outcome: Result<T>) -> Option<T> {
        outcome.map_err(|error| _ = self.own.get_or_insert(error)).ok()
    }

    fn keep_disk<T>(&mut self, outcome: io::Result<T>) -> Option<T> {
        self.disk = self.disk.max(error_number(&outcome));
        outcome.ok()
    }
}

fn write(disk: &Disk, window: u64, runs: &[Run], data: &[u8]) -> io::Result<()> {
    let mut image = Image::new(window, runs);
    image.scatter(runs, data);
    let (bounds, (pieces, bytes)) = (image.bounds(), image.pieces());
    disk.write(bounds, pieces, bytes)
}

fn read(disk: &Disk, window: u64, runs: &[Run]) -> io::Result<Vec<u8>> {
    let mut image = Image::new(window, runs);
    let (bounds, (pieces, bytes)) = (image.bounds(), image.pieces());
    disk.read(bounds, pieces, bytes)?;
    Ok(image.gather(runs))
}

/// The parts of `buffer` that are not empty, with their ranks.
fn parts(buffer: &Buffer, lengths: &[u64]) -> Vec<(Rank, Buffer)> {
    let parts = lengths.iter().zip(0..).scan(0, |end, (len, rank)| {
        *end += len;
        Some((Rank(rank), buffer.part(*end - len..*end)))
    });
    parts.filter(|(_, part)| !part.is_empty()).collect()
}

impl Driver<'_> {
    /// Sends consecutive parts of `values` to the ranks, and returns theirs. The lengths are in bytes.
    async fn exchange<T: Pod>(&mut self, values: &mut [T], sent: &[u64], received: &[u64]) -> Result<Vec<T>> {
        let mut theirs = zeros(received.iter().sum::<u64>() / size_of::<T>() as u64)?;
        lend_both(values, &mut theirs, async |from, to| {
            let (subcontext, mut requests) = (self.shared.comm.comm_context().point_to_point(), Vec::new());
            let mut start_all = || {
                for (rank, part) in parts(&to, received) {
                    requests.push(self.caller.start_receive(subcontext, Pattern::exactly(rank, Tag(0)), part)?);
                }
                for (rank, part) in parts(&from, sent) {
                    requests.push(self.caller.start_send(subcontext, rank, Tag(0), part, Mode::Standard)?);
                }
                Ok(())
            };
            start_all().and(self.wait_for_all(requests).await)
        })
        .await?;
        Ok(theirs)
    }

    async fn all_gather<T: Pod>(&mut self, mine: T) -> Result<Vec<T>> {
        let mut all = zeros(self.shared.comm.size().into())?;
        let me = self.shared.comm.rank().0 as usize;
        let gather = async |from, to| self.collective(Operation::allgather(me, Some(from), equal::<T>(to))).await;
        lend_both(&mut [mine], &mut all, gather).await?;
        Ok(all)
    }

    async fn all_to_all<T: Pod>(&mut self, mut outgoing: Vec<T>) -> Result<Vec<T>> {
        let mut incoming = zeros(outgoing.len() as u64)?;
        let swap = async |from, to| self.collective(Operation::alltoall(Some(equal::<T>(from)), equal::<T>(to))).await;
        lend_both(&mut outgoing, &mut incoming, swap).await?;
        Ok(incoming)
    }

    async fn collective(&mut self, operation: Operation) -> Result<()> {
        self.request(move |engine, shared| shared.comm.collectives().start(engine, operation)).await
    }
}

fn equal<T>(all: Buffer) -> Blocks {
    Blocks::Equal { all, size: size_of::<T>() as u64 }
}

async fn lend_both<T: Pod>(
    from: &mut [T],
    to: &mut [T],
    work: impl AsyncFnOnce(Buffer, Buffer) -> Result<()>,
) -> Result<()> {
    lend(from, async |from| lend(to, async |to| work(from, to).await).await).await
}

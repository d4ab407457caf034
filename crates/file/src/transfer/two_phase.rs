//! A collective transfer through aggregators, cut up as `rounds` says.
//!
//! In each round, ranks tell each other how much they have and where they will go on, send their runs to the
//! aggregators, and exchange the data. A rank whose disk or GPU fails still plays every round, so nobody waits for ever.

use bytemuck::Pod;
use rankwire_coll::{Blocks, Operation};
use rankwire_engine::{Buffer, Error, Mode, Pattern, Rank, Result, Tag};

use super::driver::Driver;
use super::memory::{lend, zeros};
use super::rounds::{Image, Rounds, Run, outline};
use crate::failure::{error_number, first_failure};
use crate::view::Region;
use crate::{Direction, Hints};

const NOTHING_LEFT: u64 = u64::MAX;

pub async fn choose(driver: &Driver, region: &Region, hints: &Hints) -> Result<Option<Rounds>> {
    Ok(Rounds::choose(&driver.all_gather(outline(region)).await?, hints))
}

/// Returns the bytes moved.
pub async fn transfer(
    driver: &Driver,
    rounds: Rounds,
    direction: Direction,
    mut region: Region,
    buffer: &Buffer,
) -> Result<u64> {
    let mut state = State { driver, disk_error: 0, own_error: None };
    if direction == Direction::Read {
        let size = driver.on_disk(|disk| disk.size()).await;
        state.disk_error = error_number(&size);
        region = region.part(0..region.bytes_before(size.unwrap_or(0)));
    }
    let (mut lowest, mut done) = (rounds.first, 0);
    while lowest != NOTHING_LEFT {
        let round = rounds.round_from(lowest);
        let mut share = rounds.share(&region.part(done..region.len), round);
        let mine = buffer.part(done..done + share.len);
        done += share.len;

        let next = if done < region.len { region.offset_of(done) } else { NOTHING_LEFT };
        let told = share.run_bytes.iter().zip(&share.bytes).map(|(&runs, &bytes)| [runs, bytes, next]);
        let heard = driver.all_to_all(told.collect()).await?;
        let [run_bytes, bytes] = [0, 1].map(|field| heard.iter().map(|each| each[field]).collect::<Vec<_>>());
        lowest = heard.iter().map(|each| each[2]).min().unwrap_or(NOTHING_LEFT);

        let runs = driver.exchange(&mut share.runs, &share.run_bytes, &run_bytes).await?;
        let window = rounds.window_of(driver.site.comm.rank().0 as usize, round).filter(|_| !runs.is_empty());
        if direction == Direction::Write {
            let mut data = state.note(driver.load(&mine).await).map_or_else(|| zeros(mine.len()), Ok)?;
            let data = driver.exchange(&mut data, &share.bytes, &bytes).await?;
            if let Some(window) = window {
                state.write(window, runs, data).await;
            }
        } else {
            let mut data = match window {
                Some(window) => state.read(window, runs).await.map_or_else(|| zeros(bytes.iter().sum()), Ok)?,
                None => Vec::new(),
            };
            let mut data = driver.exchange(&mut data, &bytes, &share.bytes).await?;
            state.note(driver.store(&mut data, &mine).await);
        }
    }
    let agreed = first_failure(driver.all_gather(state.disk_error).await?);
    agreed.map_err(|error| driver.site.failure(direction.verb(), &error))?;
    state.own_error.map_or(Ok(done), Err)
}

struct State<'a> {
    driver: &'a Driver,
    /// As `error_number` gives it.
    disk_error: u64,
    /// A failure to reach this rank's buffer.
    own_error: Option<Error>,
}

impl State<'_> {
    fn note<T>(&mut self, outcome: Result<T>) -> Option<T> {
        outcome.map_err(|error| _ = self.own_error.get_or_insert(error)).ok()
    }

    fn note_disk<T>(&mut self, outcome: std::io::Result<T>) -> Option<T> {
        self.disk_error = self.disk_error.max(error_number(&outcome));
        outcome.ok()
    }

    async fn write(&mut self, window: u64, runs: Vec<Run>, data: Vec<u8>) {
        let written = self.driver.on_disk(move |disk| {
            let mut image = Image::new(window, &runs);
            image.scatter(&runs, &data);
            let (bounds, (pieces, bytes)) = (image.bounds(), image.pieces());
            disk.write(bounds, pieces, bytes)
        });
        self.note_disk(written.await);
    }

    async fn read(&mut self, window: u64, runs: Vec<Run>) -> Option<Vec<u8>> {
        let read = self.driver.on_disk(move |disk| {
            let mut image = Image::new(window, &runs);
            let (bounds, (pieces, bytes)) = (image.bounds(), image.pieces());
            disk.read(bounds, pieces, bytes)?;
            Ok(image.gather(&runs))
        });
        self.note_disk(read.await)
    }
}

/// The parts of `buffer` that are not empty, with their ranks.
fn parts(buffer: &Buffer, lengths: &[u64]) -> Vec<(Rank, Buffer)> {
    let parts = lengths.iter().zip(0..).scan(0, |end, (len, rank)| {
        *end += len;
        Some((Rank(rank), buffer.part(*end - len..*end)))
    });
    parts.filter(|(_, part)| !part.is_empty()).collect()
}

impl Driver {
    /// Sends consecutive parts of `values` to the ranks, and returns theirs. The lengths are in bytes.
    async fn exchange<T: Pod>(&self, values: &mut [T], sent: &[u64], received: &[u64]) -> Result<Vec<T>> {
        let mut theirs = zeros(received.iter().sum::<u64>() / size_of::<T>() as u64)?;
        let channel = self.site.comm.channel().clone();
        lend_both(values, &mut theirs, async |from, to| {
            let (sends, receives) = (parts(&from, sent), parts(&to, received));
            let posted = self.requests(move |engine, started| {
                for (rank, part) in receives {
                    started.push(engine.start_receive(channel.user(), Pattern::exactly(rank, Tag(0)), part)?);
                }
                for (rank, part) in sends {
                    started.push(engine.start_send(channel.user(), rank, Tag(0), part, Mode::Standard)?);
                }
                Ok(())
            });
            posted.await
        })
        .await?;
        Ok(theirs)
    }

    async fn all_gather<T: Pod>(&self, mine: T) -> Result<Vec<T>> {
        let mut all = zeros(self.site.comm.size().into())?;
        let me = self.site.comm.rank().0 as usize;
        let gather = async |from, to| self.collective(Operation::allgather(me, Some(from), equal::<T>(to))).await;
        lend_both(&mut [mine], &mut all, gather).await?;
        Ok(all)
    }

    async fn all_to_all<T: Pod>(&self, mut told: Vec<T>) -> Result<Vec<T>> {
        let mut heard = zeros(told.len() as u64)?;
        let swap = async |from, to| self.collective(Operation::alltoall(Some(equal::<T>(from)), equal::<T>(to))).await;
        lend_both(&mut told, &mut heard, swap).await?;
        Ok(heard)
    }

    async fn collective(&self, operation: Operation) -> Result<()> {
        let site = self.site.clone();
        self.request(move |engine| site.comm.collectives().start(engine, operation)).await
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

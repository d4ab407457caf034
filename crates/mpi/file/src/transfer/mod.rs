//! Moving the bytes of one access.
//!
//! A transfer is `async` code that asks its `driver` for each thing that takes time. A driver either blocks or
//! is a task of the engine's, so the blocking, nonblocking and split calls share everything else.

mod driver;
mod lock_server;
#[allow(unsafe_code)]
mod memory;
mod open_file;
mod rounds;
mod two_phase;
mod workers;

use std::rc::Rc;

use driver::Driver;
pub use open_file::OpenFile;
use rankwire_coll::{caller::Caller, run_blocking};
use rankwire_datatype::{Datatype, Named};
use rankwire_engine::{Buffer, Call, Engine, Error, RequestId, Result};

use crate::view::ViewRange;
use crate::{Direction, Encoding, Hints, Prefix};

/// The most of a strided or GPU buffer that is staged at once.
const STAGE: u64 = 16 << 20;

pub struct Transfer {
    pub shared: Rc<OpenFile>,
    pub direction: Direction,
    pub region: ViewRange,
    pub buffer: Buffer,
    pub datatype: Datatype,
    pub encoding: Encoding,
    /// The hints of a transfer in which all ranks take part.
    pub collective: Option<Hints>,
    /// Completes when the program's earlier GPU work is done with the buffer.
    pub ready: RequestId,
}

impl Transfer {
    pub fn run(self, call: &mut Call) -> Result<u64> {
        let outcome =
            run_blocking(self.perform(&mut Driver { shared: self.shared.clone(), caller: Caller::Blocking(call) }));
        call.progress_others();
        outcome
    }

    pub fn spawn(self, engine: &mut Engine, owner: u32) -> Result<RequestId> {
        driver::spawn(engine, owner, self.shared.clone(), async move |driver| self.perform(driver).await)
    }

    async fn perform(&self, driver: &mut Driver<'_>) -> Result<u64> {
        self.shared.under_way.update(|count| count + 1);
        let outcome =
            if self.collective.is_some() { self.take_part(driver).await } else { self.move_all(driver).await };
        self.shared.under_way.update(|count| count - 1);
        outcome
    }

    async fn take_part(&self, driver: &mut Driver<'_>) -> Result<u64> {
        driver.request(|engine, shared| shared.collectives.take(engine, shared.owner())).await?;
        let outcome = self.move_all(driver).await;
        self.shared.collectives.end(&mut driver.caller);
        outcome
    }

    async fn move_all(&self, driver: &mut Driver<'_>) -> Result<u64> {
        if let Err(error) = driver.caller.wait(Ok(self.ready)).await {
            return self.move_nothing(driver, error).await;
        }
        match self.encoding {
            Encoding::Native => self.move_bytes(driver, self.region.clone(), &self.buffer).await,
            Encoding::External32 => self.convert_and_move(driver).await,
        }
    }

    async fn convert_and_move(&self, driver: &mut Driver<'_>) -> Result<u64> {
        let count = self.buffer.len().checked_div(self.datatype.size()).unwrap_or(0);
        let prepared = async {
            let mut stored = memory::zeros(self.region.len)?;
            if self.direction == Direction::Write {
                self.datatype.to_external32(count, &driver.load(&self.buffer).await?, &mut stored)?;
            }
            Ok(stored)
        };
        let mut stored = match prepared.await {
            Ok(stored) => stored,
            Err(error) => return self.move_nothing(driver, error).await,
        };
        let moved =
            memory::lend(&mut stored, async |bytes| self.move_bytes(driver, self.region.clone(), &bytes).await).await?;
        let mut len = self.buffer.len();
        if self.direction == Direction::Read {
            if moved < self.region.len {
                len = Prefix::within(moved, &self.datatype, count, Named::external32_size).packed;
            }
            let mut packed = memory::zeros(self.buffer.len())?;
            self.datatype.from_external32(count, &stored, &mut packed)?;
            driver.store(&mut packed[..len as usize], &self.buffer).await?;
        }
        Ok(len)
    }

    /// The other ranks of a collective call still need one that has failed.
    async fn move_nothing(&self, driver: &mut Driver<'_>, error: Error) -> Result<u64> {
        self.move_bytes(driver, self.region.part(0..0), &Buffer::EMPTY).await.and(Err(error))
    }

    /// `buffer` is as long as `region`, and in the file's representation.
    async fn move_bytes(&self, driver: &mut Driver<'_>, region: ViewRange, buffer: &Buffer) -> Result<u64> {
        if let Some(hints) = &self.collective
            && let Some(rounds) = two_phase::choose(driver, &region, hints).await?
        {
            return two_phase::transfer(driver, rounds, self.direction, region, buffer).await;
        }
        if buffer.is_on_host() && buffer.contiguous().is_some() {
            return driver.move_in_place(self.direction, region, buffer).await;
        }
        // In atomic mode one lock must cover the whole access.
        let step = if self.shared.disk.is_atomic() { region.len } else { region.len.min(STAGE) };
        let (mut staging, mut done) = (memory::zeros::<u8>(step)?, 0);
        while done < region.len {
            let range = done..region.len.min(done + step);
            let (part, theirs) = (region.part(range.clone()), buffer.part(range.clone()));
            let moved = memory::lend(&mut staging[..part.len as usize], async |staged| {
                if self.direction == Direction::Write {
                    driver.copy(&staged, &theirs).await?;
                }
                let moved = driver.move_in_place(self.direction, part, &staged).await?;
                if self.direction == Direction::Read {
                    driver.copy(&theirs, &staged.part(0..moved)).await?;
                }
                Ok(moved)
            });
            done += moved.await?;
            if done < range.end {
                break;
            }
        }
        Ok(done)
    }
}

//! Moving the bytes of one access.
//!
//! A transfer is `async` code that asks its `driver` for each thing that takes time. One driver blocks and the other
//! is a task of the engine's, so the blocking, nonblocking and split calls share everything else.

mod driver;
#[allow(unsafe_code)]
mod memory;
mod rounds;
mod two_phase;

use std::cell::Cell;
use std::io;
use std::path::PathBuf;
use std::rc::Rc;
use std::sync::Arc;

use driver::{Driver, Worker};
use rankwire_comm::Communicator;
use rankwire_datatype::{Datatype, Named};
use rankwire_engine::{Awaited, Buffer, Call, Engine, Error, RequestId, Result};

use crate::disk::Disk;
use crate::view::Region;
use crate::{Direction, Encoding, Hints, Prefix};

/// The most of a strided or GPU buffer that is staged at once.
const STAGE: u64 = 16 << 20;

/// What a file's transfers share. They keep it alive.
pub struct Site {
    pub comm: Communicator,
    pub disk: Arc<Disk>,
    path: PathBuf,
    worker: Worker,
    /// Collective transfers communicate as they go, so they run one at a time, in the order of their calls.
    tickets: Cell<u64>,
    serving: Cell<u64>,
}

impl Site {
    pub fn new(comm: Communicator, disk: Arc<Disk>, path: PathBuf) -> Site {
        Site { comm, disk, path, worker: Worker::default(), tickets: Cell::new(0), serving: Cell::new(0) }
    }

    pub fn failure(&self, action: &str, error: &io::Error) -> Error {
        crate::failure::failure(action, &self.path, error)
    }

    pub fn take_ticket(&self) -> u64 {
        self.tickets.replace(self.tickets.get() + 1)
    }

    pub fn wait_for_collectives(&self, call: &mut Call) -> Result<()> {
        call.wait_until(Awaited::Members(self.comm.channel(), None), |_| self.serving.get() == self.tickets.get())
    }
}

pub struct Transfer {
    pub site: Rc<Site>,
    pub direction: Direction,
    pub region: Region,
    pub buffer: Buffer,
    pub datatype: Datatype,
    pub encoding: Encoding,
    /// The ticket and hints of a collective transfer.
    pub turn: Option<(u64, Hints)>,
}

impl Transfer {
    pub fn run(self, call: &mut Call) -> Result<u64> {
        driver::block_on(call, self.site.clone(), |driver| self.perform(driver))
    }

    pub fn spawn(self, engine: &mut Engine, owner: u32) -> Result<RequestId> {
        driver::spawn(engine, owner, self.site.clone(), |driver| self.perform(driver))
    }

    async fn perform(self, driver: Driver) -> Result<u64> {
        if let Some((ticket, _)) = self.turn {
            driver.wait_for_turn(ticket).await;
        }
        let outcome = match self.encoding {
            Encoding::Native => self.move_bytes(&driver, self.region.clone(), &self.buffer).await,
            Encoding::External32 => self.convert_and_move(&driver).await,
        };
        if let Some((ticket, _)) = self.turn {
            self.site.serving.set(ticket + 1);
        }
        outcome
    }

    async fn convert_and_move(&self, driver: &Driver) -> Result<u64> {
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
            // The other ranks of a collective call still need this one.
            Err(error) => return self.move_bytes(driver, self.region.part(0..0), &Buffer::EMPTY).await.and(Err(error)),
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

    /// `buffer` is as long as `region`, and in the file's representation.
    async fn move_bytes(&self, driver: &Driver, region: Region, buffer: &Buffer) -> Result<u64> {
        if let Some((_, hints)) = &self.turn
            && let Some(rounds) = two_phase::choose(driver, &region, hints).await?
        {
            return two_phase::transfer(driver, rounds, self.direction, region, buffer).await;
        }
        if buffer.is_on_host() && buffer.contiguous().is_some() {
            return driver.move_in_place(self.direction, region, buffer).await;
        }
        // In atomic mode one lock must cover the whole access.
        let step = if self.site.disk.is_atomic() { region.len } else { region.len.min(STAGE) };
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

impl Direction {
    fn verb(self) -> &'static str {
        if self == Direction::Read { "read" } else { "write" }
    }
}

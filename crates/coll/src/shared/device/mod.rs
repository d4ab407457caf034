//! One segment on the GPUs, if every rank's buffers are there.
//!
//! Processes that share a GPU pay a context switch whenever they take turns on it, so each GPU's lowest rank is its
//! *worker*: it maps the others' buffers and does their part too. Three steps on the board: every rank posts an
//! [`Offer`]; with several workers, each says whether it could map everything; and each says how its work went.
//! Nothing is written until all workers can go ahead, so the host can always take over. A rank whose buffers are on
//! the host posts an empty offer and waits for nobody.

mod offer;
mod porch;
mod work;

use std::ops::Range;

use bytemuck::Zeroable;
use rankwire_board::{Board, Step};
use rankwire_engine::{Error, ErrorClass, Path, Result};

use super::attachment::Member;
use super::shape::Shape;
use offer::{Exposed, Offer};
use work::Work;

const DONE: u8 = 0;
const REFUSED: u8 = 1;
/// The error's message follows.
const FAILED: u8 = 2;
const LONGEST_VERDICT: usize = 512;

/// `None`, at every rank alike, if the host must do it.
type Outcome = Option<(Path, Result<()>)>;

/// The outer error means that this rank cannot go on.
pub fn run(board: &mut Board, member: &mut Member, shape: &Shape, range: Range<usize>) -> Result<Outcome> {
    let first = board.turn(member).take_steps(3);
    let mut meeting = Meeting { board, member, offer_step: first };
    let outcome = meeting.hold(shape, range);
    board.turn(member).end()?;
    outcome
}

struct Meeting<'a, 'b> {
    board: &'a mut Board,
    member: &'a mut Member<'b>,
    offer_step: Step,
}

impl Meeting<'_, '_> {
    fn post(&mut self, step: Step, note: &[u8]) -> Result<()> {
        Ok(self.board.turn(self.member).post_note(self.offer_step + step, note)?)
    }

    fn read(&mut self, from: usize, step: Step, note: &mut [u8]) -> Result<usize> {
        Ok(self.board.turn(self.member).read_note(from, self.offer_step + step, note)?)
    }

    fn hold(&mut self, shape: &Shape, range: Range<usize>) -> Result<Outcome> {
        let Some((exposed, offers)) = self.exchange_offers(shape, range.clone())? else { return Ok(None) };
        if let Some(rank) = offers.iter().position(|offer| offer.terms != exposed.offer.terms) {
            let message = format!("rank {rank} gave this call another size, datatype or root: they must match");
            return Err(Error::new(ErrorClass::NotSame, message));
        }
        let is_worker = |rank: &usize| offers[..*rank].iter().all(|lower| lower.gpu != offers[*rank].gpu);
        let workers: Vec<usize> = (0..offers.len()).filter(is_worker).collect();
        let works = workers.contains(&self.member.party.me);
        let work = works.then(|| Work::new(self.member, shape, &exposed, &offers)).flatten();
        if workers.len() > 1 && self.agree(1, &workers, works.then(|| work.as_ref().map(|_| Ok(()))))?.is_none() {
            return Ok(None);
        }
        let mine = work.map(|work| work.run(self.member, &workers, range.clone())).transpose()?;
        let Some(result) = self.agree(2, &workers, works.then_some(mine))? else { return Ok(None) };
        let path = if offers.iter().any(Offer::uses_porch) { Path::GpuHostStaging } else { Path::GpuIpc };
        Ok(Some((path, result.and(exposed.finish(self.member.call)?))))
    }

    /// `None` unless every rank has an offer.
    fn exchange_offers<'s>(
        &mut self,
        shape: &Shape<'s>,
        range: Range<usize>,
    ) -> Result<Option<(Exposed<'s>, Vec<Offer>)>> {
        let me = self.member.party.me;
        let Some(device) = offer::device_of(shape) else { return self.post(0, &[]).map(|()| None) };
        let mut offers = vec![Offer::zeroed(); self.member.party.peers];
        // Rank 0 looks before it offers: if it is the only worker, its buffers need no export.
        if me == 0 && !self.read_offers(&mut offers)? {
            return self.post(0, &[]).map(|()| None);
        }
        let gpu = self.member.call.gpus.uuid(device);
        let is_only_worker = me == 0 && offers[1..].iter().all(|offer| offer.gpu == gpu);
        let exposed = Exposed::new(self.member.call, shape, range, device, !is_only_worker)?;
        self.post(0, exposed.as_ref().map_or(&[], |exposed| bytemuck::bytes_of(&exposed.offer)))?;
        let Some(exposed) = exposed else { return Ok(None) };
        offers[me] = exposed.offer;
        Ok((me == 0 || self.read_offers(&mut offers)?).then_some((exposed, offers)))
    }

    /// Whether all the others have one.
    fn read_offers(&mut self, offers: &mut [Offer]) -> Result<bool> {
        let me = self.member.party.me;
        for (rank, offer) in offers.iter_mut().enumerate().filter(|(rank, _)| *rank != me) {
            if self.read(rank, 0, bytemuck::bytes_of_mut(offer))? == 0 {
                return Ok(false);
            }
        }
        Ok(true)
    }

    /// Shares the workers' verdicts, of which `None` is a refusal. Only a worker has one to give.
    fn agree(&mut self, step: Step, workers: &[usize], mine: Option<Option<Result<()>>>) -> Result<Option<Result<()>>> {
        match &mine {
            None => {}
            Some(None) => self.post(step, &[REFUSED])?,
            Some(Some(Ok(()))) => self.post(step, &[DONE])?,
            Some(Some(Err(error))) => {
                let note: Vec<u8> = [FAILED].into_iter().chain(error.message().bytes()).take(LONGEST_VERDICT).collect();
                self.post(step, &note)?;
            }
        }
        let (mut verdict, mut note) = (mine.unwrap_or(Some(Ok(()))), [0; LONGEST_VERDICT]);
        let me = self.member.party.me;
        for &worker in workers.iter().filter(|&&worker| worker != me) {
            let len = self.read(worker, step, &mut note)?;
            verdict = match note[0] {
                DONE => verdict,
                REFUSED => None,
                _ => verdict.map(|_| {
                    let cause = String::from_utf8_lossy(&note[1..len]);
                    Err(Error::new(ErrorClass::Other, format!("rank {worker} did this call's GPU work, and {cause}")))
                }),
            };
        }
        Ok(verdict)
    }
}

//! One part of a phase on the GPUs, if every member's buffers are there.
//!
//! Processes that share a GPU pay a context switch whenever they take turns on it, so each GPU's lowest rank is its
//! *worker*: it maps the others' buffers and does their part too. There are three steps on the segment: every member
//! posts a [`Descriptor`] of its buffers; with several workers, each says whether it could map everything; and each
//! says how its work went. Nothing is written until all workers can go ahead, so the host can always take over. A
//! member whose buffers are on the host posts no descriptor, and waits for nobody.
//!
//! A short call on the host cannot afford that first step. So there a descriptor is only a *proposal*, which the other
//! members take for a refusal of the segment. Unless all have made one, the call goes by messages.

mod bounce;
mod export;
mod worker;

use std::ops::Range;

use bytemuck::Zeroable;
use rankwire_coll_shm::{Phase, Segment, Signature, Step, Stop};
use rankwire_engine::{Error, ErrorClass, Path, Result};

use super::failure::DECLINED;
use super::member::Member;
use super::shape::{Form, Shape};
use crate::tuning::{DEVICE_BROADCAST, DEVICE_WORK, PROPOSAL_PERIOD};
use export::{Descriptor, Exported};
use worker::Work;

/// A list with an item for each member, which needs no allocation for up to four.
type Few<T> = smallvec::SmallVec<[T; 4]>;

const DONE: u8 = 0;
const REFUSED: u8 = 1;
/// The error's message follows.
const FAILED: u8 = 2;
const LONGEST_VERDICT: usize = 512;

/// `None`, at every member alike, if the host must do it.
type Outcome = Option<(Path, Result<()>)>;

pub async fn run(
    segment: &mut Segment,
    member: &mut Member<'_, '_>,
    shape: &Shape<'_>,
    range: Range<usize>,
) -> Result<Outcome, Stop> {
    let first_step = Phase::new(segment, member).take_steps(3);
    let mut steps = Steps { segment, member, first_step };
    let outcome = match export::device_of(shape) {
        Some(device) => Box::pin(steps.run(shape, range, device)).await?,
        None => steps.post(0, &[]).await.map(|()| None)?,
    };
    Phase::new(segment, member).end();
    Ok(outcome)
}

/// Whether the root of a short broadcast should have the members treat it as a long one.
#[inline(always)]
pub fn is_worth_broadcasting(member: &mut Member, shape: &Shape) -> bool {
    (DEVICE_BROADCAST..DEVICE_WORK).contains(&shape.len)
        && export::device_of(shape).is_some_and(|device| member.caller.gpus.copies_by_kernel(device))
}

/// This rank's buffers, if a short call should propose the GPUs. Only calls in which all hear from all can.
#[inline(always)]
pub fn propose<'a>(member: &mut Member, shape: &Shape<'a>) -> Option<Box<Exported<'a>>> {
    if shape.output.is_plain() { None } else { propose_device(member, shape) }
}

#[inline(never)]
fn propose_device<'a>(member: &mut Member, shape: &Shape<'a>) -> Option<Box<Exported<'a>>> {
    let is_suited = matches!(shape.form, Form::Allgather | Form::Alltoall | Form::Reduce(None) | Form::ReduceScatter)
        && (1..DEVICE_WORK).contains(&shape.bytes())
        && !member.mapping.spans_nodes
        && member.link.id.number >= member.mapping.proposes_from;
    let (device, gpus) = (is_suited.then(|| export::device_of(shape))??, &mut member.caller.gpus);
    let has_kernel = match shape.operator {
        Some(operator) => gpus.can_reduce_at_once(device, operator.reducer()?, member.mapping.members.len(), shape.len),
        None => gpus.copies_by_kernel(device),
    };
    has_kernel.then(|| Exported::as_they_are(member.caller, shape, device))?.map(Box::new)
}

/// The whole of a call in which this rank proposes the GPUs.
pub async fn run_proposed(
    segment: &mut Segment,
    member: &mut Member<'_, '_>,
    shape: &Shape<'_>,
    mut exported: Box<Exported<'_>>,
) -> Result<Result<()>, Stop> {
    let signature = segment.replace_signature(Signature::PROPOSAL);
    exported.descriptor.kind = signature.kind().into();
    let first_step = Phase::new(segment, member).take_steps(3);
    let stop = match (Steps { segment, member, first_step }).run_proposed(shape, *exported).await {
        Ok(Some((_, done))) => return Ok(done),
        Ok(None) => DECLINED,
        Err(Stop::Mismatch { theirs, .. }) if theirs == Some(signature) => DECLINED,
        Err(stop) => stop,
    };
    segment.replace_signature(signature);
    member.mapping.proposes_from = (member.link.id.number + 1).next_multiple_of(PROPOSAL_PERIOD);
    Err(stop)
}

struct Steps<'a, 'm, 'b> {
    segment: &'a mut Segment,
    member: &'a mut Member<'m, 'b>,
    first_step: Step,
}

impl Steps<'_, '_, '_> {
    async fn post(&mut self, step: Step, bytes: &[u8]) -> Result<(), Stop> {
        Phase::new(self.segment, self.member).post_metadata(self.first_step + step, bytes).await
    }

    async fn read(&mut self, from: usize, step: Step, bytes: &mut [u8]) -> Result<usize, Stop> {
        Phase::new(self.segment, self.member).read_metadata(from, self.first_step + step, bytes).await
    }

    async fn run_proposed(&mut self, shape: &Shape<'_>, exported: Exported<'_>) -> Result<Outcome, Stop> {
        let (mut all, mine) = (vec![exported.descriptor; self.member.mapping.members.len()], &exported.descriptor);
        self.post(0, bytemuck::bytes_of(mine)).await?;
        self.read_descriptors(&mut all).await?;
        if all.iter().any(|theirs| (theirs.kind, theirs.length) != (mine.kind, mine.length)) {
            return Ok(None);
        }
        self.work(shape, 0..shape.len, &all, exported).await
    }

    async fn run(
        &mut self,
        shape: &Shape<'_>,
        range: Range<usize>,
        device: rankwire_gpu::Device,
    ) -> Result<Outcome, Stop> {
        let me = self.member.mapping.me;
        let mut all = vec![Descriptor::zeroed(); self.member.mapping.members.len()];
        // Member 0 reads the descriptors first, to skip its IPC export if all share its GPU. Not in a scan, or a
        // reduction to another root: a rank with a mismatched short count would wait for its post, and both would hang.
        let looks_first = me == 0 && !matches!(shape.form, Form::Scan { .. } | Form::Reduce(Some(1..)));
        if looks_first && !self.read_descriptors(&mut all).await? {
            return self.post(0, &[]).await.map(|()| None);
        }
        let gpu = self.member.caller.gpus.uuid(device);
        let is_only_worker = looks_first && all[1..].iter().all(|theirs| theirs.gpu == gpu);
        let exported = Exported::new(self.member.caller, shape, range.clone(), device, !is_only_worker).await;
        self.post(0, exported.as_ref().map_or(&[], |exported| bytemuck::bytes_of(&exported.descriptor))).await?;
        let Some(exported) = exported else { return Ok(None) };
        all[me] = exported.descriptor;
        if !looks_first && !self.read_descriptors(&mut all).await? {
            return Ok(None);
        }
        // A signature holds only a digest of a long length, and a worker must not go past another rank's buffer.
        if let Some(other) = all.iter().position(|theirs| theirs.length != exported.descriptor.length) {
            let message =
                format!("rank {} gave this call another size: they must match", self.member.mapping.members[other]);
            return Err(self.member.fail(Error::new(ErrorClass::NotSame, message)));
        }
        self.work(shape, range, &all, exported).await
    }

    /// The steps after all have every descriptor.
    async fn work(
        &mut self,
        shape: &Shape<'_>,
        range: Range<usize>,
        all: &[Descriptor],
        exported: Exported<'_>,
    ) -> Result<Outcome, Stop> {
        let (me, device) = (self.member.mapping.me, exported.device);
        let is_worker = |member: &usize| all[..*member].iter().all(|lower| lower.gpu != all[*member].gpu);
        let workers: Few<usize> = (0..all.len()).filter(is_worker).collect();
        let works = workers.contains(&me);
        let work = works.then(|| Work::new(self.member, shape, device, all)).flatten();
        if workers.len() > 1 && self.agree(1, &workers, works.then(|| work.as_ref().map(|_| Ok(())))).await?.is_none() {
            return Ok(None);
        }
        let mine = match work {
            Some(work) => Some(work.run(self.member, &workers, range).await),
            None => None,
        };
        let Some(result) = self.agree(2, &workers, works.then_some(mine)).await? else { return Ok(None) };
        let path = if all.iter().any(Descriptor::uses_host) { Path::GpuHostStaging } else { Path::GpuIpc };
        Ok(Some((path, result.and(exported.finish(self.member.caller).await))))
    }

    /// Whether all the others have one.
    async fn read_descriptors(&mut self, all: &mut [Descriptor]) -> Result<bool, Stop> {
        for member in self.segment.others() {
            if self.read(member, 0, bytemuck::bytes_of_mut(&mut all[member])).await? == 0 {
                return Ok(false);
            }
        }
        Ok(true)
    }

    /// Shares the workers' verdicts, of which `None` is a refusal. Only a worker has one to give.
    async fn agree(
        &mut self,
        step: Step,
        workers: &[usize],
        mine: Option<Option<Result<()>>>,
    ) -> Result<Option<Result<()>>, Stop> {
        match &mine {
            None => {}
            Some(None) => self.post(step, &[REFUSED]).await?,
            Some(Some(Ok(()))) => self.post(step, &[DONE]).await?,
            Some(Some(Err(error))) => {
                let bytes: Vec<u8> =
                    [FAILED].into_iter().chain(error.message().bytes()).take(LONGEST_VERDICT).collect();
                self.post(step, &bytes).await?;
            }
        }
        let (mut verdict, mut bytes, me) = (mine.unwrap_or(Some(Ok(()))), [0; LONGEST_VERDICT], self.member.mapping.me);
        for &worker in workers.iter().filter(|&&worker| worker != me) {
            let len = self.read(worker, step, &mut bytes).await?;
            verdict = match bytes[0] {
                DONE => verdict,
                REFUSED => None,
                _ => verdict.map(|_| {
                    let (rank, cause) = (self.member.mapping.members[worker], String::from_utf8_lossy(&bytes[1..len]));
                    Err(Error::new(ErrorClass::Other, format!("rank {rank} did this call's GPU work, and {cause}")))
                }),
            };
        }
        Ok(verdict)
    }
}

//! One part of a phase on the GPUs, if every member's buffers are there.
//!
//! Processes that share a GPU pay a context switch whenever they take turns on it, so each GPU's lowest rank is its
//! *worker*: it maps the others' buffers and does their part too. There are three steps on the segment: every member
//! posts a [`Descriptor`] of its buffers; with several workers, each says whether it could map everything; and each
//! says how its work went. Nothing is written until all workers can go ahead, so the host can always take over. A
//! member whose buffers are on the host posts no descriptor, and waits for nobody.

mod bounce;
mod export;
mod worker;

use std::ops::Range;

use bytemuck::Zeroable;
use rankwire_coll_shm::{Phase, Segment, Step, Stop};
use rankwire_engine::{Error, ErrorClass, Path, Result};

use super::member::Member;
use super::shape::{Form, Shape};
use export::{Descriptor, Exported};
use worker::Work;

const DONE: u8 = 0;
const REFUSED: u8 = 1;
/// The error's message follows.
const FAILED: u8 = 2;
const LONGEST_VERDICT: usize = 512;

/// `None`, at every member alike, if the host must do it.
pub async fn run(
    segment: &mut Segment,
    member: &mut Member<'_, '_>,
    shape: &Shape<'_>,
    range: Range<usize>,
) -> Result<Option<(Path, Result<()>)>, Stop> {
    let first_step = Phase::new(segment, member).take_steps(3);
    let mut steps = Steps { segment, member, first_step };
    let outcome = match export::device_of(shape) {
        Some(device) => Box::pin(steps.run(shape, range, device)).await?,
        None => steps.post(0, &[]).await.map(|()| None)?,
    };
    Phase::new(segment, member).end();
    Ok(outcome)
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

    async fn run(
        &mut self,
        shape: &Shape<'_>,
        range: Range<usize>,
        device: rankwire_gpu::Device,
    ) -> Result<Option<(Path, Result<()>)>, Stop> {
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
        let is_worker = |member: &usize| all[..*member].iter().all(|lower| lower.gpu != all[*member].gpu);
        let workers: Vec<usize> = (0..all.len()).filter(is_worker).collect();
        let works = workers.contains(&me);
        let work = works.then(|| Work::new(self.member, shape, device, &all)).flatten();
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

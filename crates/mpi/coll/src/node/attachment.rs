//! A segment for one sequence of calls, and how the node's ranks agree on making it.

use std::cell::Cell;

use bytemuck::{Pod, Zeroable};
use rankwire_coll_shm::Segment;
use rankwire_engine::{Buffer, Engine, Error, Place, Result, SharedAddress};
use rankwire_settings::Choice;

use super::exchange::Exchanges;
use super::mapping::{HEADER, Mapping, Registry};
use super::shape::{mark_and_root, signature};
use crate::arguments::mark::Claim;
use crate::caller::Caller;
use crate::messages::{Link, OtherPath, Transfers};
use crate::participants::Participants;
use crate::sequence::CallId;
use crate::tuning::{self, CALLS_UNTIL_RETRY};

pub struct Attachment {
    pub(super) segment: Segment,
    pub(super) exchanges: Exchanges,
    pub(super) mapping: Mapping,
}

/// Where a sequence of calls keeps its attachment. Its state is the same at all the node's ranks.
pub struct AttachmentSlot {
    /// A call takes it out while it runs.
    attachment: Cell<Option<Box<Attachment>>>,
    /// The number of the first call that may make one, if any may.
    not_before: Cell<Option<u64>>,
}

/// Each rank's wishes, and then what the lowest has decided.
#[derive(Clone, Copy, Default, Pod, Zeroable)]
#[repr(C)]
struct Proposal {
    ring_bytes: u64,
    is_oversubscribed: u32,
    forces_cma: u32,
    address: SharedAddress,
}

impl AttachmentSlot {
    pub fn new(is_possible: bool) -> Self {
        Self { attachment: Cell::new(None), not_before: Cell::new(is_possible.then_some(0)) }
    }

    #[inline(always)]
    pub fn take(&self) -> Option<Box<Attachment>> {
        self.attachment.take()
    }

    #[inline(always)]
    pub fn put_back(&self, attachment: Box<Attachment>) {
        // What it replaces is the `None` that `take` left.
        std::mem::forget(self.attachment.replace(Some(attachment)));
    }

    /// Whether call `number` may make an attachment, there being none.
    #[inline]
    pub fn may_set_up(&self, number: u64) -> bool {
        self.not_before.get().is_some_and(|first| number >= first)
    }

    /// Collective over the node's ranks, with the messages of the call `link`. If any lacks the memory, none gets an
    /// attachment. No ring need be longer than `longest_ring`.
    pub async fn set_up(&self, caller: &mut Caller<'_>, link: Link<'_>, longest_ring: usize) -> Result<()> {
        let link = Link { id: CallId { mark: link.id.mark.setting_up(), ..link.id }, other_path: None, ..link };
        let members = link.ranks.nodes(caller).on_node_of(link.ranks.me);
        if members.len() == 1 {
            self.not_before.set(None);
            return Ok(());
        }
        let registry = caller.extension::<Registry>();
        registry.free_unused();
        let mine = Proposal {
            ring_bytes: tuning::ring_bytes(members.len(), registry.ring_bytes.get(), longest_ring) as u64,
            forces_cma: (caller.settings().single_copy == Choice::On).into(),
            ..Proposal::default()
        };
        let tuning_of =
            |it: &Proposal| tuning::segment(members.len(), it.ring_bytes as usize, it.is_oversubscribed != 0);
        let mut owned = None;
        let decided = agree(caller, link, members, mine, |engine, all| {
            let ring_bytes = all.iter().map(|it| it.ring_bytes).min().unwrap_or(0);
            let forces_cma = all.iter().all(|it| it.forces_cma != 0).into();
            // A rank cannot tell this until all have started, as they now have.
            let decided =
                Proposal { ring_bytes, forces_cma, is_oversubscribed: engine.is_oversubscribed().into(), ..mine };
            let bytes = HEADER + Segment::bytes(members.len(), &tuning_of(&decided));
            let memory = (ring_bytes > 0).then(|| engine.transport.share_unreserved(bytes as u64).ok()).flatten();
            owned = memory.filter(|it| it.reserve(0..(HEADER + Segment::header_bytes(members.len())) as u64).is_ok());
            Proposal { address: owned.as_ref().map(|it| it.address()).unwrap_or_default(), ..decided }
        })
        .await?;
        let mut memory = None;
        if decided.address.size() > 0 {
            memory = owned.or_else(|| caller.transport.map(decided.address).ok());
            let all_have_it = |_: &mut Engine, all: &[u8]| u8::from(!all.contains(&0));
            if agree(caller, link, members, u8::from(memory.is_some()), all_have_it).await? == 0 {
                memory = None;
            }
        }
        self.not_before.set(Some(link.id.number + CALLS_UNTIL_RETRY));
        self.attachment.set(memory.map(|memory| {
            let (base, tuning) = (memory.start().wrapping_add(HEADER), tuning_of(&decided));
            let mapping = Mapping::new(caller, link.ranks, memory, tuning.ring_bytes);
            // SAFETY: the memory is zeroed, aligned, common to the members, and kept beside the segment.
            let segment = unsafe { Segment::new(base, members.len(), mapping.me, tuning) };
            let exchanges = Exchanges::new(members.len(), decided.is_oversubscribed != 0, decided.forces_cma != 0);
            Box::new(Attachment { segment, exchanges, mapping })
        }));
        Ok(())
    }
}

/// The first of `members` gets everyone's value, and gives all what it `decide`s.
async fn agree<T: Pod>(
    caller: &mut Caller<'_>,
    link: Link<'_>,
    members: &[usize],
    mine: T,
    decide: impl FnOnce(&mut Engine, &[T]) -> T,
) -> Result<T> {
    let (mut values, mut transfers) = (vec![mine; members.len()], Transfers::default());
    let start = values.as_mut_ptr();
    // SAFETY: the vector outlives the waits below, and is read only between them.
    let value =
        |index| unsafe { Buffer::bytes(start.add(index).expose_provenance(), size_of::<T>() as u64, Place::Host) };
    if link.ranks.me == members[0] {
        (1..members.len()).for_each(|index| transfers.receive(caller, link, members[index], value(index)));
        transfers.wait(caller, Some(link)).await;
        transfers.finish()?;
        // SAFETY: the vector has a first value, and no transfer is under way.
        unsafe { start.write(decide(caller, &values)) };
        members[1..].iter().for_each(|&member| transfers.send(caller, link, member, value(0)));
    } else {
        transfers.send(caller, link, members[0], value(1));
        transfers.receive(caller, link, members[0], value(0));
    }
    transfers.wait(caller, Some(link)).await;
    transfers.finish().map(|()| values[0])
}

impl OtherPath for AttachmentSlot {
    fn disagreement(&self, ranks: &Participants, id: CallId, rank: usize) -> Option<Error> {
        let mut attachment = self.take()?;
        attachment.segment.begin(id.number, signature(id.mark, 0, 0));
        attachment.segment.show_call();
        let member = attachment.mapping.members.binary_search(&rank).ok();
        let theirs = member.and_then(|member| attachment.segment.signature_at(member));
        self.put_back(attachment);
        let claim = |rank, mark| Claim::of_rank(rank, mark, None);
        theirs.map(|theirs| claim(ranks.me, id.mark).against(&claim(rank, mark_and_root(theirs).0), ranks.peers))
    }
}

//! The numbers and tags of a communicator's collectives.
//!
//! Blocking, nonblocking and persistent calls each have a range of tags. The standard orders all three together, but
//! programs (mpi4py's suite too) let a blocking one overtake a nonblocking one. The tags of the first two carry a
//! [`Mark`], which matching ignores. Persistent operations may start in any order, and need all the bits for their number.

use std::cell::{Cell, RefCell};
use std::collections::VecDeque;

use rankwire_coll_shm::Segment;
use rankwire_engine::{Engine, Step, Tag};

use crate::arguments::mark::{Mark, Name};

const MARK_BITS: u32 = Tag::MARK.count_ones();
const FIRST_NONBLOCKING: i32 = Tag::FIRST_MARKED;
/// So many nonblocking operations may be under way. Later ones wait for their tags.
const NONBLOCKING_TAGS: u64 = 1 << 12;
const FIRST_BLOCKING: i32 = 1 << 30;
/// Blocking calls send and receive in order, so a rank may be any number of laps ahead.
const BLOCKING_TAGS: u64 = 1 << 14;

/// One collective call, as this rank sees it.
#[derive(Clone, Copy)]
pub(crate) struct CallId {
    pub number: u64,
    /// What its messages are matched by.
    pub matched: Tag,
    pub mark: Mark,
    /// For a sparse blocking call: how many such calls have had its number before it.
    pub sparse_index: Option<u16>,
}

impl CallId {
    #[inline(always)]
    pub fn is_marked(self) -> bool {
        self.matched.0 >= Tag::FIRST_MARKED
    }

    #[inline(always)]
    pub fn is_blocking(self) -> bool {
        self.matched.0 >= FIRST_BLOCKING
    }

    #[inline(always)]
    pub fn tag(self) -> Tag {
        self.tag_with(self.mark)
    }

    #[inline(always)]
    pub fn tag_with(self, mark: Mark) -> Tag {
        Tag(self.matched.0 | if self.is_marked() { mark.0.into() } else { 0 })
    }

    /// `None` if `tag` has none.
    pub fn mark_in(self, tag: Tag) -> Option<Mark> {
        (self.is_marked() && tag.0 & !Tag::MARK == self.matched.0).then_some(Mark(tag.0 as u16))
    }

    /// How often the tags had been gone round before.
    pub fn lap(self) -> u64 {
        self.number / if self.is_blocking() { BLOCKING_TAGS } else { NONBLOCKING_TAGS }
    }
}

type Job = Box<dyn FnOnce(&mut Engine)>;

enum Slot {
    Waiting(Job),
    Running,
    Finished,
}

#[derive(Default)]
pub(crate) struct Sequence {
    /// If present, every call has this tag, and no mark.
    fixed: Option<Tag>,
    blocking: Cell<u64>,
    /// A blocking call's number, and how many sparse calls have had it.
    sparse: Cell<(u64, u16)>,
    nonblocking: Cell<u64>,
    /// The nonblocking operations from the oldest unfinished one on.
    window: RefCell<VecDeque<Slot>>,
    persistent: Cell<u64>,
}

impl Sequence {
    pub fn fixed(tag: Tag) -> Self {
        Self { fixed: Some(Tag(if tag.0 < 0 { tag.0 } else { tag.0 % Tag::FIRST_MARKED })), ..Self::default() }
    }

    #[inline(always)]
    fn id(&self, number: u64, first: i32, tags: u64, mark: Mark) -> CallId {
        CallId {
            number,
            matched: self.fixed.unwrap_or(Tag(first + (((number % tags) as i32) << MARK_BITS))),
            mark,
            sparse_index: None,
        }
    }

    #[inline(always)]
    pub fn blocking_id(&self, number: u64, mark: Mark) -> CallId {
        self.id(number, FIRST_BLOCKING, BLOCKING_TAGS, mark)
    }

    /// Takes a number for a blocking call that is not sparse.
    #[inline(always)]
    pub fn count_blocking(&self) -> u64 {
        self.blocking.replace(self.blocking.get() + 1)
    }

    /// The number that was last taken.
    pub fn latest_blocking(&self) -> u64 {
        self.blocking.get() - 1
    }

    /// Makes `number` the next blocking call's.
    #[inline(always)]
    pub fn resume_blocking_at(&self, number: u64) {
        self.blocking.set(number);
    }

    /// A sparse call shares the number of the next one that is not, so that a rank with no part in it may leave it out.
    /// An index in the mark keeps data that nobody received from being taken for a later call's. Neighbours send even
    /// empty blocks, so they need none.
    #[inline(always)]
    pub fn next_blocking(&self, name: Name, mark: Mark) -> CallId {
        if !name.is_sparse() {
            return self.blocking_id(self.count_blocking(), mark);
        }
        let (number, (counted, index)) = (self.blocking.get(), self.sparse.get());
        if name == Name::Neighbours {
            return self.blocking_id(number, mark);
        }
        let index = if counted == number { index } else { 0 };
        let is_last = usize::from(index) + 1 >= Segment::PAIRWISE_CALLS;
        self.sparse.set((number, if is_last { index - 15 } else { index + 1 }));
        // The segment has steps for only so many, so an alltoallv then counts as a call that is not sparse.
        if name == Name::Alltoallv && usize::from(index) + 16 >= Segment::PAIRWISE_CALLS {
            return self.blocking_id(self.count_blocking(), mark);
        }
        CallId { sparse_index: Some(index), ..self.blocking_id(number, mark.with_digest(index % 16)) }
    }

    /// Offers the next nonblocking operation's id to `run`, if no other is unfinished, and uses it up if that returns true.
    #[inline(always)]
    pub fn try_nonblocking(&self, mark: Mark, run: impl FnOnce(CallId) -> bool) -> bool {
        let number = self.nonblocking.get();
        let is_first = self.window.borrow().is_empty();
        let is_done = is_first && run(self.id(number, FIRST_NONBLOCKING, NONBLOCKING_TAGS, mark));
        self.nonblocking.set(number + u64::from(is_done));
        is_done
    }

    /// The caller passes it to [`Sequence::start`] at once.
    pub fn next_nonblocking(&self, mark: Mark) -> CallId {
        self.id(self.nonblocking.replace(self.nonblocking.get() + 1), FIRST_NONBLOCKING, NONBLOCKING_TAGS, mark)
    }

    /// Runs the latest nonblocking operation's `job`: now, or once the last one with its tag has finished.
    #[inline]
    pub fn start(&self, engine: &mut Engine, job: impl FnOnce(&mut Engine) + 'static) {
        if self.window.borrow().len() < NONBLOCKING_TAGS as usize {
            self.window.borrow_mut().push_back(Slot::Running);
            job(engine)
        } else {
            self.window.borrow_mut().push_back(Slot::Waiting(Box::new(job)));
        }
    }

    /// Frees a nonblocking operation's tag.
    pub fn finish(&self, engine: &mut Engine, id: CallId) {
        let mut window = self.window.borrow_mut();
        let oldest = self.nonblocking.get() - window.len() as u64;
        window[(id.number - oldest) as usize] = Slot::Finished;
        while window.pop_front_if(|slot| matches!(slot, Slot::Finished)).is_some() {
            let admitted = window.get_mut(NONBLOCKING_TAGS as usize - 1);
            if let Some(Slot::Waiting(job)) = admitted.map(|slot| std::mem::replace(slot, Slot::Running)) {
                let mut job = Some(job);
                engine.tasks.spawn(move |engine, _| {
                    job.take().into_iter().for_each(|job| job(engine));
                    Step::Finished
                });
            }
        }
    }

    pub fn next_persistent(&self, mark: Mark) -> CallId {
        let number = self.persistent.replace(self.persistent.get() + 1);
        CallId {
            number,
            matched: self.fixed.unwrap_or(Tag((number % Tag::FIRST_MARKED as u64) as i32)),
            mark,
            sparse_index: None,
        }
    }

    /// Whether this rank has made so many calls since `id` that its tag will soon be wanted again.
    pub fn is_long_past(&self, id: CallId) -> bool {
        let next = if id.is_blocking() { self.blocking.get() } else { self.nonblocking.get() };
        next > id.number + NONBLOCKING_TAGS / 4
    }
}

//! Request handles.
//!
//! Most are the engine's own request id in the bits of a handle, so making and resolving one touches no table of ours.
//! A send that is already done is one constant. Only a request with more to it than the engine knows, such as a
//! generalised one, has a slot in a table.

mod finish;

use std::any::Any;
use std::rc::Rc;

use rankwire_engine::{Engine, RequestId, Result, Status};

use crate::abi::MPICH;
use crate::args::{Arg, IntoArg, Out, RawStatus, StatusOut};
use crate::context::{Locked, Mpi};
use crate::handle::{Handle, KIND_SHIFT, Kind, PLAIN_REQUEST, SLOT_BITS};
use crate::objects::{Holds, Ref, Table};

const DONE: Handle = Handle::reserved(Kind::Request);

/// A handle for the program.
#[derive(Clone, Copy)]
pub struct Request(pub Handle);

impl IntoArg for Request {
    const IS_HANDLE: bool = true;

    #[inline(always)]
    fn into_raw(self, place: Arg) -> i64 {
        place.abi.encode_made(self.0)
    }
}

impl Request {
    /// For a request whose owner the engine knows.
    #[inline(always)]
    pub fn plain(id: RequestId) -> Self {
        if id == RequestId::DONE {
            return Self(DONE);
        }
        if id.index() >> SLOT_BITS != 0 {
            Kind::Request.exhausted();
        }
        Self(Self::plain_handle(id))
    }

    /// The id's index, below as much of its generation as fits.
    #[inline(always)]
    fn plain_handle(id: RequestId) -> Handle {
        let generation = bytemuck::cast::<_, u32>(id) >> RequestId::LIMIT.count_ones();
        Handle(PLAIN_REQUEST << KIND_SHIFT | generation << SLOT_BITS | id.index())
    }
}

/// What a request does beyond the engine's part.
pub trait Special: Any {
    /// Runs before the engine starts a persistent request.
    fn start(&self, _: &mut Mpi) -> Result<()> {
        Ok(())
    }

    /// The status of a complete request, if it is not the engine's.
    fn status(&self, _: &mut Mpi) -> Result<Option<RawStatus>> {
        Ok(None)
    }

    fn cancel(&self, mpi: &mut Mpi, id: RequestId) -> Result<()> {
        mpi.cancel(id);
        Ok(())
    }

    /// Asked when the program frees the request: true keeps the handle, which this then retires itself.
    fn puts_off_freeing(&self, _: &Mpi, _: RequestId) -> bool {
        false
    }

    /// Runs when the handle has gone.
    fn freed(&self, _: &mut Mpi) -> Result<()> {
        Ok(())
    }
}

/// Its only difference is its owner.
struct Ordinary;

impl Special for Ordinary {}

/// Two in one request. The outer one starts first and finishes last.
struct Nested {
    outer: Rc<dyn Special>,
    inner: Rc<dyn Special>,
}

impl Special for Nested {
    fn start(&self, mpi: &mut Mpi) -> Result<()> {
        self.outer.start(mpi).and_then(|()| self.inner.start(mpi))
    }

    fn status(&self, mpi: &mut Mpi) -> Result<Option<RawStatus>> {
        let inner = self.inner.status(mpi)?;
        Ok(self.outer.status(mpi)?.or(inner))
    }

    fn cancel(&self, mpi: &mut Mpi, id: RequestId) -> Result<()> {
        self.inner.cancel(mpi, id)
    }

    fn freed(&self, mpi: &mut Mpi) -> Result<()> {
        self.inner.freed(mpi).and(self.outer.freed(mpi))
    }
}

#[derive(Clone)]
struct Entry {
    id: RequestId,
    owner: Handle,
    special: Rc<dyn Special>,
}

static SPECIALS: Locked<Table<Entry>> = Locked::new(Table::new());

/// A request that a handle has been found to stand for.
#[derive(Clone, Copy)]
pub struct Live {
    pub id: RequestId,
    handle: Handle,
    has_entry: bool,
}

impl Mpi {
    /// A handle for the engine's request, whose errors go to `owner`'s handler.
    pub fn request<K: Holds>(&self, id: RequestId, owner: &Ref<K>) -> Request {
        match id == RequestId::DONE || self.requests.owner_of(id) == owner.handle().0 {
            true => Request::plain(id),
            false => self.special_request(id, owner.handle(), Rc::new(Ordinary)),
        }
    }

    pub fn special_request(&self, id: RequestId, owner: Handle, special: Rc<dyn Special>) -> Request {
        Request(SPECIALS.borrow(self).insert(Kind::Request, Entry { id, owner, special }))
    }

    /// Gives a request more to do, and a new handle in place of the old.
    pub fn add_special(&self, live: Live, outer: Rc<dyn Special>) -> Request {
        let old = live.has_entry.then(|| SPECIALS.borrow(self).remove(Kind::Request, live.handle)).flatten();
        match old {
            Some(Entry { id, owner, special: inner }) => {
                self.special_request(id, owner, Rc::new(Nested { outer, inner }))
            }
            None => self.special_request(live.id, Handle(self.requests.owner_of(live.id)), outer),
        }
    }

    /// The engine's request, if the handle stands for no more than that.
    #[inline(always)]
    pub(crate) fn plain_request(&self, handle: Handle) -> Option<RequestId> {
        match handle {
            DONE => Some(RequestId::DONE),
            _ => {
                self.requests.with_index(handle.0 % (1 << SLOT_BITS)).filter(|id| Request::plain_handle(*id) == handle)
            }
        }
    }

    /// For a handle that `plain_request` has accepted, once its request has succeeded. `None` if it has no status.
    #[inline(always)]
    pub fn finish_plain_request(&mut self, handle: Handle) -> Option<rankwire_engine::Status> {
        if handle == DONE { None } else { self.requests.finish_succeeded(handle.0 % (1 << SLOT_BITS)) }
    }

    /// `None` is `MPI_REQUEST_NULL`.
    #[inline(always)]
    pub fn find_request(&self, handle: Handle) -> Result<Option<Live>> {
        match self.plain_request(handle) {
            Some(id) => Ok(Some(Live { id, handle, has_entry: false })),
            None if handle == Handle::REQUEST_NULL => Ok(None),
            None => self.real_special(handle).map(Some),
        }
    }

    /// As `find_request`, where `MPI_REQUEST_NULL` is an error.
    pub fn real_request(&self, handle: Handle) -> Result<Live> {
        self.find_request(handle)?.map_or_else(|| self.real_special(handle), Ok)
    }

    #[inline(never)]
    fn real_special(&self, handle: Handle) -> Result<Live> {
        let id = SPECIALS.borrow(self).get(Kind::Request, handle).map(|entry| entry.id);
        Ok(Live { id: id.ok_or_else(|| Kind::Request.invalid("the request", handle))?, handle, has_entry: true })
    }

    fn entry(&self, live: Live) -> Option<Entry> {
        SPECIALS.borrow(self).get(Kind::Request, live.handle).filter(|_| live.has_entry).cloned()
    }

    pub fn special<T: Special>(&self, live: Live) -> Option<Rc<T>> {
        (self.entry(live)?.special as Rc<dyn Any>).downcast().ok()
    }
}

/// The status of a receive from `MPI_PROC_NULL`. It has MPICH's numbers, which a program of another interface never sees.
pub const FROM_NOBODY: Status = Status {
    source: rankwire_engine::Rank(MPICH.PROC_NULL as u32),
    tag: rankwire_engine::Tag(MPICH.ANY_TAG),
    len: 0,
    cancelled: false,
};

impl RawStatus {
    #[inline(always)]
    pub fn of(abi: &crate::abi::Abi, &Status { source, tag, len, cancelled }: &Status) -> Self {
        let source = if source == FROM_NOBODY.source { abi.PROC_NULL } else { source.0 as i32 };
        let tag = if tag == FROM_NOBODY.tag { abi.ANY_TAG } else { tag.0 };
        Self { source, tag, bytes: len, cancelled }
    }
}

impl StatusOut {
    #[inline(always)]
    pub fn set(self, status: &Status) {
        if !self.is_ignored() {
            self.set_raw(RawStatus::of(self.abi, status));
        }
    }
}

/// Which form of a function was called, with the parameters that only that form has.
pub enum How {
    Blocking(StatusOut),
    Nonblocking(Out<Request>),
    Persistent(Out<Request>),
    /// In a GPU stream. Only collectives come this way, and they make no request.
    Enqueued,
}

impl How {
    /// Serves all three forms with one way to start the operation.
    pub fn run<K: Holds>(
        self,
        mpi: &mut Mpi,
        owner: &Ref<K>,
        mut start: impl FnMut(&mut Engine) -> Result<RequestId> + 'static,
    ) -> Result<()> {
        let id = match self {
            Self::Persistent(_) => mpi.persistent_request(owner.handle().0, start)?,
            _ => start(mpi)?,
        };
        self.deliver(mpi, owner, id)
    }

    /// Waits for a request, or hands it to the program.
    pub fn deliver<K: Holds>(self, mpi: &mut Mpi, owner: &Ref<K>, id: RequestId) -> Result<()> {
        match self {
            Self::Blocking(status) => {
                let completion = mpi.wait(id);
                status.set(&completion.status);
                completion.into_result().map(drop)
            }
            Self::Nonblocking(request) | Self::Persistent(request) => request.set(mpi.request(id, owner)),
            Self::Enqueued => unreachable!("an enqueued collective has no request"),
        }
    }
}

//! Generalised requests: the program completes them, and its callbacks report on them.

use std::cell::Cell;
use std::rc::Rc;

use rankwire_engine::Status;

use crate::args::RawStatus;
use crate::prelude::*;
use crate::requests::Special;

struct Generalised {
    query: Option<Callback>,
    free: Option<Callback>,
    cancel: Option<Callback>,
    extra_state: i64,
    /// The program freed it before completing it, and will complete it through a copy of the handle.
    abandoned: Cell<bool>,
}

impl Generalised {
    fn call(&self, mpi: &mut Mpi, function: Option<Callback>, argument: Option<Passed>, which: &str) -> Result<()> {
        let Some(function) = function else { return Ok(()) };
        let code = function.call(mpi, &Vec::from_iter([Passed::Value(self.extra_state)].into_iter().chain(argument)));
        mpi.check_callback(function, code, which)
    }
}

impl Special for Generalised {
    fn status(&self, mpi: &mut Mpi) -> Result<Option<RawStatus>> {
        let (abi, mut outcome) = (self.query.map_or(mpi.abi, |query| query.abi), Ok(()));
        let query = |place| outcome = self.call(mpi, self.query, Some(Passed::Pointer(place)), "query_fn");
        let status = StatusOut::filled_by(abi, query);
        outcome.map(|()| Some(status))
    }

    fn cancel(&self, mpi: &mut Mpi, id: RequestId) -> Result<()> {
        self.call(mpi, self.cancel, Some(Passed::Value(mpi.requests.is_complete(id).into())), "cancel_fn")
    }

    fn puts_off_freeing(&self, mpi: &Mpi, id: RequestId) -> bool {
        self.abandoned.set(true);
        !mpi.requests.is_complete(id)
    }

    fn freed(&self, mpi: &mut Mpi) -> Result<()> {
        self.call(mpi, self.free, None, "free_fn")
    }
}

pub fn grequest_start(
    mpi: &mut Mpi,
    query: Option<Callback>,
    free: Option<Callback>,
    cancel: Option<Callback>,
    extra_state: i64,
    request: Out<Request>,
) -> Result<()> {
    let (id, abandoned) = (mpi.requests.manual(0)?, Cell::new(false));
    request.set(mpi.special_request(
        id,
        Handle(0),
        Rc::new(Generalised { query, free, cancel, extra_state, abandoned }),
    ))
}

pub fn grequest_complete(mpi: &mut Mpi, request: Handle) -> Result<()> {
    let live = mpi.real_request(request)?;
    let not_generalised = || Error::new(ErrorClass::Request, "the request was not made by MPI_Grequest_start");
    let generalised = mpi.special::<Generalised>(live).ok_or_else(not_generalised)?;
    mpi.complete(live.id, Ok(Status::default()));
    if generalised.abandoned.get() { mpi.free_request(live) } else { Ok(()) }
}

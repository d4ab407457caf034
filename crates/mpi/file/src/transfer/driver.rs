//! Runs a transfer, in a blocking call or as a task, in the way that a collective is run.

use std::io;
use std::mem::ManuallyDrop;
use std::rc::Rc;
use std::sync::mpsc;

use rankwire_coll::caller::{Caller, Task};
use rankwire_engine::{Engine, RequestId, Result, Status};

use super::open_file::OpenFile;
use crate::disk::Disk;

/// A transfer's way to the engine and to its file.
pub struct Driver<'a> {
    pub shared: Rc<OpenFile>,
    pub caller: Caller<'a>,
}

impl Driver<'_> {
    /// Starts a request and waits for it.
    pub async fn request(&mut self, start: impl FnOnce(&mut Engine, &OpenFile) -> Result<RequestId>) -> Result<()> {
        let started = start(&mut self.caller, &self.shared);
        self.caller.wait(started).await
    }

    /// Finishes every request, even after one has failed.
    pub async fn wait_for_all(&mut self, requests: Vec<RequestId>) -> Result<()> {
        if let Caller::Blocking(call) = &mut self.caller {
            // As one wait, so that a stall report names them all.
            call.wait_for_all(&requests);
        }
        let mut outcome = Ok(());
        for request in requests {
            outcome = outcome.and(self.caller.wait(Ok(request)).await);
        }
        outcome
    }

    /// Does `work` without the global lock: on this thread in a blocking call, and otherwise on the file's worker.
    pub async fn on_disk<T: Send + 'static>(
        &mut self,
        work: impl FnOnce(&Disk) -> io::Result<T> + Send + 'static,
    ) -> io::Result<T> {
        let disk = self.shared.disk.clone();
        if let Caller::Blocking(call) = &mut self.caller {
            return call.working(|| work(&disk));
        }
        let (answer, outcome) = mpsc::sync_channel(1);
        let job = Box::new(move || drop(answer.send(work(&disk))));
        self.request(|engine, shared| shared.worker.run(engine, shared.owner(), job))
            .await
            .map_err(io::Error::other)?;
        outcome.try_recv().map_err(io::Error::other)?
    }
}

/// Takes the transfer as far as it goes at once, and leaves the rest to a task.
pub fn spawn(
    engine: &mut Engine,
    owner: u32,
    shared: Rc<OpenFile>,
    transfer: impl AsyncFnOnce(&mut Driver) -> Result<u64> + 'static,
) -> Result<RequestId> {
    let request = engine.requests.manual(owner)?;
    Task::start(engine, 0, move |caller| async move {
        let mut driver = Driver { shared, caller };
        // Requests and disk jobs point into the future, so it is dropped only once it has ended.
        let mut running = ManuallyDrop::new(Box::pin(transfer(&mut driver)));
        let outcome = running.as_mut().await;
        drop(ManuallyDrop::into_inner(running));
        driver.caller.complete(request, outcome.map(|len| Status { len, ..Status::default() }));
    });
    Ok(request)
}

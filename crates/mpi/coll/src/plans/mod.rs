//! Runs an operation as a plan: rounds of messages, copies, folds, and phases on the node's segment.

#[allow(unsafe_code)]
mod broadcast;
#[allow(unsafe_code)]
mod executor;
pub mod planning;

use rankwire_coll_shm::run_blocking;
use rankwire_engine::{Buffer, Call, Result};

use crate::arguments::operation::Kind;
use crate::arguments::{Operation, Operator};
use crate::caller::Caller;
pub use executor::{Executor, Workspace};

/// `inout = input op inout`. The buffers have been located, and are equally long.
pub fn reduce_local(call: &mut Call, operator: Operator, input: Buffer, inout: Buffer) -> Result<()> {
    if operator.try_fold_into(&input, &inout) {
        return Ok(());
    }
    let (operation, order) =
        (Operation::folding(Kind::ReduceLocal, operator, Some(input), inout), call.settings().gpu_order);
    let (caller, workspace) = (&mut Caller::Blocking(call), &mut Workspace::default());
    run_blocking(async {
        let ready = operation.after_default_stream(caller, order);
        caller.wait(ready).await?;
        let mut executor = Executor::new(caller, None, &operation, workspace, None);
        executor.run(false).await;
        executor.finish()
    })
}

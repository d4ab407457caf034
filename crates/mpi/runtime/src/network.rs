//! Opening the network. Only a process that has peers on other nodes loads UCX.

use crate::process::job;
use crate::state::Runtime;
use rankwire_engine::{Engine, Result};
use rankwire_net::{CloseCount, JobNetwork, OutOfBand};
use std::rc::Rc;
use std::sync::atomic::Ordering::Acquire;

pub fn job_spans_nodes(engine: &Engine) -> bool {
    engine.transport.neighbours().len() != engine.transport.world().size() as usize
}

/// Does nothing the second time.
pub fn open(engine: &mut Engine) -> Result<Rc<OutOfBand>> {
    let runtime = engine.extension::<Runtime>();
    if runtime.oob.get().is_none() {
        let (job, oob) = (job().expect("an engine belongs to a job").clone(), Rc::<OutOfBand>::default());
        oob.close_count.set(CloseCount(engine.transport.own_control_block().closings().load(Acquire)));
        let network = JobNetwork::start(job, oob.clone(), engine.settings())?;
        network.findings().into_iter().for_each(|finding| engine.findings.record(finding));
        engine.transport.set_network(Some(Box::new(network)));
        runtime.oob.get_or_init(|| oob);
    }
    Ok(runtime.oob.get().expect("it has been set").clone())
}

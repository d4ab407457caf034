//! Loads one table for all of a process's GPUs, and then one for all ranks.
//!
//! Run it alone, or with: rankwire run -n 4 target/debug/examples/shared_array

use rankwire::{Placement, Result, SharedArray, View};

const LENGTH: u32 = 1 << 18;

fn main() -> Result<()> {
    let table: Vec<u32> = (0..LENGTH).collect();

    // A thread for each GPU. This needs no job.
    let array = SharedArray::new(&table, Placement::Auto)?;
    let gpus = array.views().len();
    std::thread::scope(|threads| {
        let workers: Vec<_> = array.views().map(|view| threads.spawn(move || work("a thread", view))).collect();
        workers.into_iter().try_for_each(|worker| worker.join().expect("the worker does not panic"))
    })?;
    drop(array);

    // A GPU for each rank. Only the root's data is read, and ranks on one GPU share one copy.
    let world = rankwire::init()?;
    let gpu = (world.split_by_node()?.rank() % gpus) as u32;
    let array = world.share_array(if world.rank() == 0 { &table[..] } else { &[] }, 0, gpu, Placement::Auto)?;
    work(&format!("rank {} ({})", world.rank(), array.reason()), array.view(gpu)?)
}

/// A real program would give `view.as_ptr()` to its kernels, for as many launches as it likes.
fn work(who: &str, view: View<u32>) -> Result<()> {
    let sum: u64 = view.to_vec()?.into_iter().map(u64::from).sum();
    println!("{who} on GPU {}: the sum is {sum}", view.gpu());
    assert_eq!(sum, u64::from(LENGTH) * u64::from(LENGTH - 1) / 2);
    Ok(())
}

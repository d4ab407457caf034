//! Heat spreads along a rod that is cut into one piece for each rank. The answer is the same on any number of ranks.
//!
//! ```sh
//! cargo build --release -p rankwire --example heat
//! rankwire run -n 4 target/release/examples/heat
//! ```

use rankwire::{Communicator, Op, Result};

const CELLS: usize = 1200;
const STEPS: usize = 200;

fn main() -> Result<()> {
    let world = rankwire::init()?;
    let (rank, size) = (world.rank(), world.size());
    let own = rank * CELLS / size..(rank + 1) * CELLS / size;
    let mut cells: Vec<f64> = own.map(|cell| if cell == CELLS / 2 { 1000.0 } else { 0.0 }).collect();
    for _ in 0..STEPS {
        cells = step(&world, &cells)?;
    }

    let mut hottest = cells.iter().copied().fold(0.0, f64::max);
    world.allreduce_in_place(&mut hottest, Op::Max)?;
    if rank == 0 {
        println!("after {STEPS} steps the hottest cell is at {hottest:.4}");
    }
    Ok(())
}

/// Works on the inner cells while the neighbours' edges travel. Beyond the rod's ends it is 0.
fn step(world: &Communicator, cells: &[f64]) -> Result<Vec<f64>> {
    let smooth = |left: f64, middle: f64, right: f64| (left + 2.0 * middle + right) / 4.0;
    let (rank, last) = (world.rank(), cells.len() - 1);
    let (mut left, mut right, mut next) = (0.0, 0.0, vec![0.0; cells.len()]);
    world.scope(|scope| {
        if rank > 0 {
            scope.receive(&mut left, rank - 1, 0)?;
            scope.send(&cells[0], rank - 1, 0)?;
        }
        if rank + 1 < world.size() {
            scope.receive(&mut right, rank + 1, 0)?;
            scope.send(&cells[last], rank + 1, 0)?;
        }
        for cell in 1..last {
            next[cell] = smooth(cells[cell - 1], cells[cell], cells[cell + 1]);
        }
        Ok(())
    })?;
    next[0] = smooth(left, cells[0], cells[1]);
    next[last] = smooth(cells[last - 1], cells[last], right);
    Ok(next)
}

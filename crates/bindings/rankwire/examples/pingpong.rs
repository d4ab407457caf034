//! Times a 16-byte message between two ranks, to set beside the C interface's row in `bench/mpibench.c`.
//!
//! ```sh
//! cargo build --release -p rankwire --example pingpong
//! rankwire run -n 2 target/release/examples/pingpong
//! ```

use std::time::Instant;

const ROUNDS: u32 = 100_000;

fn main() -> rankwire::Result<()> {
    let world = rankwire::init()?;
    assert_eq!(world.size(), 2, "run this on 2 ranks");
    let (peer, mut message, mut best) = (1 - world.rank(), [0_u8; 16], f64::MAX);
    for _ in 0..10 {
        let start = Instant::now();
        for _ in 0..ROUNDS {
            if world.rank() == 0 {
                world.send(&message, peer, 0)?;
            }
            world.receive(&mut message, peer, 0)?;
            if world.rank() == 1 {
                world.send(&message, peer, 0)?;
            }
        }
        best = best.min(start.elapsed().as_secs_f64());
    }
    if world.rank() == 0 {
        println!("{:.0} ns each way", best * 1e9 / f64::from(2 * ROUNDS));
    }
    Ok(())
}

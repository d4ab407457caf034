//! The messages of `bench/calls.c`, 16 bytes from a rank to itself, so that their instructions can be counted.
//!
//! ```sh
//! calls send-recv|isend-irecv TIMES
//! ```

use std::hint::black_box;

fn main() -> rankwire::Result<()> {
    let arguments: Vec<String> = std::env::args().skip(1).collect();
    let [calls, times] = &arguments[..] else { panic!("usage: calls send-recv|isend-irecv TIMES") };
    let (is_blocking, times): (_, u32) = (calls == "send-recv", times.parse().expect("TIMES is a number"));
    let world = rankwire::init()?;
    let (input, mut output) = ([0.0_f32; 4], [0.0_f32; 4]);
    for _ in 0..times {
        // C's library learns the lengths, the rank and the tag only when it is called.
        let (input, output, peer, tag) = black_box((&input[..], &mut output[..], 0, 0));
        if is_blocking {
            world.send(input, peer, tag)?;
            world.receive(output, peer, tag)?;
        } else {
            world.scope(|scope| {
                scope.receive(output, peer, tag)?;
                scope.send(input, peer, tag).map(drop)
            })?;
        }
    }
    Ok(())
}

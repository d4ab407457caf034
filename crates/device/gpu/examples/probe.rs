//! What `rankwire gpu-probe` does, for this crate's tests, which cannot depend on that program.

fn main() {
    rankwire_gpu::run_probe()
}

//! What the compiler made of the optimised library.
#![cfg(target_arch = "x86_64")]

use std::process::Command;

use rankwire_tests::{output_of, prefix};

/// Every loop of ours walks its buffers in order, so a gather means that the compiler has vectorised the wrong one.
#[test]
fn no_loop_gathers_or_scatters() {
    let library = prefix().join(concat!("lib/librankwire-", env!("CARGO_PKG_VERSION"), ".so"));
    let code = output_of(Command::new("objdump").args(["-d", "--demangle", "--no-show-raw-insn"]).arg(library));
    assert!(code.contains("kernel::avx512"), "the AVX-512 reductions are missing");
    let gathers = |function: &&str| {
        ["\tvgather", "\tvpgather", "\tvscatter", "\tvpscatter"].iter().any(|name| function.contains(name))
    };
    let names: Vec<_> = code.split("\n\n").filter(gathers).filter_map(|function| function.lines().next()).collect();
    assert!(names.is_empty(), "{names:#?}");
}

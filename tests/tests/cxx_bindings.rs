//! Our libraries of the C++ bindings that MPI 3 removed, under a program that was built with the real ones.

use std::path::Path;
use std::process::Command;

use rankwire_tests::{Build, Job, exports, fetch, output_of, prefix, scratch};

/// Builds the program against Debian's headers and libraries, runs it on ours, and compares what both export.
fn check(include: &Path, libraries: [&Path; 2], is_private: fn(&str) -> bool) {
    let flags =
        ["-O0", "-w", "-Wl,--allow-shlib-undefined", "-I"].map(Path::new).into_iter().chain([include]).chain(libraries);
    let program = Build::new("tests/c/interface/cxx_bindings.cpp").flags(flags).without_mpi();
    let soname = libraries[0].file_name().unwrap();
    let job = Job::new(program).ranks(2).current_dir(scratch(&soname.to_string_lossy()));
    assert_eq!(job.succeeds(), "Rankwire\n");

    // Inline functions are weak symbols, and every program has its own copies of those.
    let inline = output_of(Command::new("nm").args(["-D", "--defined-only"]).arg(libraries[0]));
    let ours = exports(&prefix().join("lib").join(soname));
    let needed = exports(libraries[0])
        .into_iter()
        .filter(|(name, _)| !inline.contains(&format!(" W {name}\n")) && !is_private(name));
    let differing: Vec<_> = needed.filter(|(name, size)| ours.get(name) != Some(size)).collect();
    assert!(differing.is_empty(), "{differing:?}");
}

#[test]
#[ignore = "needs Debian's package archive"]
fn mpichs() {
    let tree = fetch::debian_files("mpich-4", &["libmpich-dev", "libmpich12"]);
    let (lib, arch) = (fetch::debian_libraries(&tree), std::env::consts::ARCH);
    let include = tree.join(format!("usr/include/{arch}-linux-gnu/mpich"));
    check(&include, [&lib.join("libmpichcxx.so.12"), &lib.join("libmpich.so.12")], |name| {
        !name.contains("N3MPI") && !name.contains("NK3MPI")
    });
}

#[test]
#[ignore = "needs Debian's package archive"]
fn open_mpis() {
    let lib = fetch::open_mpi_4();
    // Its header gives every program the vtables and type information, and names no other function of C's.
    let is_private = |name: &str| {
        name.starts_with("_ZT") || !name.starts_with("_Z") && !name.contains("_op_") && !name.contains("_grequest_")
    };
    check(&lib.join("openmpi/include"), [&lib.join("libmpi_cxx.so.40"), &lib.join("libmpi.so.40")], is_private);
}

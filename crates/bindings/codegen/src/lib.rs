//! Reads the table in `spec/` (its README has the format), and generates the C headers, the core library's entries
//! and the C source of the libraries that programs link. Generated code holds no logic. This crate runs only at build
//! time, so a fault in the table is a panic that quotes the line.

mod constants;
mod cxx;
mod entries;
mod forms;
mod header;
mod libraries;
mod model;
mod parse;
mod watch;

use std::path::Path;

pub use libraries::Library;
pub use model::*;
pub use parse::read;

/// The soname of the core library. What it exports is private to one release, so the name has the version.
pub const CORE: &str = concat!("librankwire-", env!("CARGO_PKG_VERSION"), ".so");

/// The build script of the core library, `crates/bindings/capi`.
pub fn build_core() {
    let spec = Spec::load();
    let out = std::env::var_os("OUT_DIR").expect("called from a build script");
    for (file, code) in [
        ("handles.rs", spec.handles()),
        ("abis.rs", spec.abis()),
        ("entries.rs", spec.entries()),
        ("watched.rs", spec.watched()),
    ] {
        std::fs::write(Path::new(&out).join(file), code).expect("Cargo's output folder is writable");
    }
    println!("cargo::rerun-if-changed={}", parse::folder().display());
    // Threads and exit handlers of ours may outlive a `dlclose`.
    println!("cargo::rustc-cdylib-link-arg=-Wl,-soname,{CORE},-z,nodelete");
}

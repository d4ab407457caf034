//! Compiles the arithmetic that Rust has no types for.

fn main() {
    println!("cargo::rerun-if-changed=src/wide_float.c");
    cc::Build::new().file("src/wide_float.c").flag_if_supported("-ffp-contract=off").compile("rankwire_wide_float");
}

//! Whatever a list of hosts holds, it is refused or gives names that are safe to hand to ssh.
#![no_main]

#[allow(dead_code)]
#[path = "../../crates/tools/cli/src/run/hostfile.rs"]
mod hostfile;

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let text = String::from_utf8_lossy(bytes);
    let (names, counts) = text.split_once('\n').unwrap_or((&text, "1"));
    let results = [hostfile::parse(&text), hostfile::parse_list(&text), hostfile::parse_slurm(names, counts)];
    for host in results.into_iter().flatten().flatten() {
        assert!(!host.name.is_empty() && !host.name.starts_with('-'));
        assert!(!host.name.contains(|c: char| !c.is_ascii_graphic() || "$`'\"\\;&|<>()*?".contains(c)));
    }
});

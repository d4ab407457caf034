//! The manual is true: its examples run, its quoted output is what is printed, and its links lead somewhere. A block
//! that nothing here knows how to check is a failure.

mod markdown;
mod quoted;
mod shell;

use std::fs;
use std::path::{Path, PathBuf};

use markdown::{Block, Page, pages};
use rankwire_tests::{Job, MockGpu, root, scratch};

/// How each C fragment starts, and its frame in `tests/c/docs/`.
const FRAMES: [(&str, &str); 2] = [("cudaMemcpy(", "send.c"), ("MPI_Info_set(", "stream.c")];

#[test]
fn every_block_runs_or_is_accounted_for() {
    let blocks: Vec<_> = pages().iter().flat_map(|page| Page::read(page).blocks).collect();
    assert!(blocks.iter().any(|block| block.page == Path::new("README.md")));
    std::thread::scope(|threads| blocks.iter().for_each(|block| _ = threads.spawn(|| check(block))));
}

fn check(block: &Block) {
    match block.language.as_str() {
        "sh" => shell::check(block),
        "c" if block.text.starts_with("int MPI") => prototypes(block),
        "c" => _ = Job::c(saved(block, "example.c", &c_program(block))).gpu(MockGpu::Cuda, 1).ranks(2).succeeds(),
        "python" => _ = Job::python(saved(block, "example.py", &block.text)).ranks(2).succeeds(),
        "rust" => {
            let library = fs::read_to_string(root().join("crates/bindings/rankwire/src/lib.rs")).unwrap();
            let included = format!("include_str!(\"../../../../{}\")", block.page.display());
            assert!(library.contains(&included), "{block}: make this page a doctest of the rankwire crate");
        }
        "" => quoted::check(block),
        language => panic!("{block}: nothing checks a block in {language:?}; add a case to {}", file!()),
    }
}

fn saved(block: &Block, name: &str, text: &str) -> PathBuf {
    let file = scratch(&block.to_string().replace(':', "-")).join(name);
    fs::write(&file, text).unwrap();
    file
}

fn c_program(block: &Block) -> String {
    if block.text.contains("int main(") {
        return block.text.clone();
    }
    let frame = FRAMES.iter().find(|(start, _)| block.text.starts_with(start));
    let (_, frame) = frame.unwrap_or_else(|| panic!("{block}: give this fragment a frame in {}", file!()));
    let launches_as_calls = block.text.replace("<<<", "(").replace(">>>(", ", ");
    fs::read_to_string(root().join("tests/c/docs").join(frame)).unwrap().replace("EXAMPLE", &launches_as_calls)
}

/// The header declares each function, the library has it, and the compiler finds no conflict with the manual's form.
fn prototypes(block: &Block) {
    let name = |line: &'_ str| Some(line.strip_prefix("int ")?.split_once('(')?.0.to_owned());
    let names = block.text.lines().filter_map(name).collect::<Vec<_>>().join(", ");
    let program = format!("#include <mpi.h>\nvoid *all[] = {{{names}}};\n{}int main(void) {{}}\n", block.text);
    Job::c(saved(block, "example.c", &program)).succeeds();
}

#[test]
fn the_demo_takes_a_gpu_if_there_is_one() {
    let demo = shell::bash("demo", "examples/demo");
    for (job, memory) in
        [(demo.clone(), ""), (demo.clone().gpu(MockGpu::Cuda, 1), "GPU "), (demo.gpu(MockGpu::Hip6, 1), "GPU ")]
    {
        let outcome = job.run();
        assert!(outcome.status.success() && outcome.stderr.contains("rankwire: rank 0 of 2"), "{outcome}");
        assert!(outcome.stdout.contains(&format!(" {memory}memory: 0 wrong.\nA 16-byte message took")), "{outcome}");
    }
}

#[test]
fn every_relative_link_leads_somewhere() {
    let (mut count, mut broken) = (0, Vec::new());
    for page in pages() {
        for link in Page::read(&page).links().filter(|link| !link.contains("://")) {
            let (file, anchor) = link.split_once('#').unwrap_or((link, ""));
            let target = if file.is_empty() { page.clone() } else { page.with_file_name("").join(file) };
            if !root().join(&target).exists() || !(anchor.is_empty() || Page::read(&target).has_anchor(anchor)) {
                broken.push(format!("{}: {link}", page.display()));
            }
            count += 1;
        }
    }
    assert!(count > 0 && broken.is_empty(), "{broken:#?}");
}

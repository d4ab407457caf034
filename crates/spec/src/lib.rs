//! Reads the table in `spec/` (its README has the format) and generates the C headers, the exported symbols and the
//! argument conversions. Generated code holds no logic. This crate runs only at build time, so a fault in the table
//! is a panic that quotes the line.

mod chapters;
mod constants;
mod entries;
mod exports;
mod forms;
mod header;
mod parse;

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use chapters::Chapters;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Abi {
    Mpich,
    Standard,
}

#[derive(Default)]
pub struct Spec {
    meanings: BTreeMap<String, Meaning>,
    callbacks: Vec<Function>,
    /// With the nonblocking and persistent forms derived, but not the large ones.
    pub functions: Vec<Function>,
    pub constants: Vec<Constant>,
}

struct Meaning {
    c_type: String,
    large_c_type: Option<String>,
    /// For a handle, the type that the MPICH ABI gives it.
    mpich_handle: Option<String>,
    error_class: String,
}

#[derive(Clone)]
pub struct Function {
    pub name: String,
    parameters: Vec<Parameter>,
    flags: BTreeMap<String, String>,
    /// Set where one Rust function serves several forms.
    form: Option<Form>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Form {
    Blocking,
    Nonblocking,
    Persistent,
}

#[derive(Clone)]
struct Parameter {
    name: String,
    meaning: String,
    direction: Option<Direction>,
    array: bool,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Direction {
    In,
    Out,
    InOut,
}

pub struct Constant {
    pub name: String,
    pub c_type: String,
    values: [Value; 2],
}

#[derive(Clone, PartialEq, Eq)]
pub enum Value {
    Absent,
    Number(i64),
    /// An exported variable that holds the number.
    Variable(i64),
    /// The address of an exported function.
    Function(String),
}

/// One C function of one binary interface.
pub struct Symbol<'a> {
    pub name: String,
    function: &'a Function,
    large: bool,
}

fn repository() -> &'static Path {
    Path::new(env!("CARGO_MANIFEST_DIR")).ancestors().nth(2).expect("this crate is two folders deep")
}

/// The folder that holds the table.
fn folder() -> PathBuf {
    repository().join("spec")
}

/// The build script of `crates/capi`.
pub fn build_interface() {
    let spec = Spec::load();
    emit("constants.rs", &spec.rust_constants());
    emit("entries.rs", &spec.entries(&Chapters::scan()));
    println!("cargo::rerun-if-changed={}", chapters::folder().display());
}

/// The build script of one library.
pub fn build_library(abi: Abi, soname: &str) {
    emit("exports.rs", &Spec::load().exports(abi));
    // Threads and exit handlers of ours may outlive a `dlclose`.
    println!("cargo::rustc-cdylib-link-arg=-Wl,-soname,{soname},-z,nodelete");
}

/// Writes generated code for the build script's crate to include, and has Cargo run the script again when the table
/// changes.
fn emit(file: &str, code: &str) {
    println!("cargo::rerun-if-changed={}", folder().display());
    let path = Path::new(&std::env::var_os("OUT_DIR").expect("called from a build script")).join(file);
    std::fs::write(path, code).expect("Cargo's output folder is writable");
}

fn read(path: &Path) -> String {
    std::fs::read_to_string(path).unwrap_or_else(|error| panic!("cannot read {}: {error}", path.display()))
}

/// The files under `folder` with that extension, in a fixed order.
fn files_under(folder: &Path, extension: &str) -> Vec<PathBuf> {
    let entries = folder.read_dir().unwrap_or_else(|error| panic!("cannot list {}: {error}", folder.display()));
    let mut found = Vec::new();
    for path in entries.flatten().map(|entry| entry.path()) {
        if path.is_dir() {
            found.extend(files_under(&path, extension));
        } else if path.extension().is_some_and(|ending| ending == extension) {
            found.push(path);
        }
    }
    found.sort();
    found
}

impl Spec {
    pub fn load() -> Self {
        let mut spec = Self::default();
        for path in files_under(&folder(), "txt") {
            spec.add_lines(&read(&path)).unwrap_or_else(|fault| panic!("{}: {fault}", path.display()));
        }
        spec
    }

    /// Every function of the interface, without its `PMPI_` twin.
    pub fn symbols(&self, abi: Abi) -> impl Iterator<Item = Symbol<'_>> {
        self.functions.iter().flat_map(move |function| function.symbols(abi))
    }

    fn meaning(&self, name: &str) -> &Meaning {
        self.meanings.get(name).unwrap_or_else(|| panic!("the table uses the meaning `{name}` but never declares it"))
    }

    /// Whether a value of this meaning has 32 bits. All the others have 64.
    fn is_narrow(&self, meaning: &str, abi: Abi, large: bool) -> bool {
        let meaning = self.meaning(meaning);
        match &meaning.mpich_handle {
            Some(mpich) => abi == Abi::Mpich && mpich == "int",
            None => {
                ["int", "int[3]", "MPI_Fint", "MPI_T_cb_safety", "MPI_T_source_order"].contains(&meaning.c_type(large))
            }
        }
    }
}

impl Meaning {
    fn c_type(&self, large: bool) -> &str {
        self.large_c_type.as_ref().filter(|_| large).unwrap_or(&self.c_type)
    }
}

impl Function {
    fn has(&self, flag: &str) -> bool {
        self.flags.contains_key(flag)
    }

    fn flag(&self, flag: &str) -> Option<&str> {
        self.flags.get(flag).map(String::as_str)
    }

    fn symbols(&self, abi: Abi) -> Vec<Symbol<'_>> {
        let plain = Symbol { name: self.name.clone(), function: self, large: false };
        let large = self.has("large").then(|| Symbol { name: format!("{}_c", self.name), function: self, large: true });
        if self.has("only") && abi != Abi::Mpich { Vec::new() } else { [plain].into_iter().chain(large).collect() }
    }
}

impl Parameter {
    fn by_pointer(&self) -> bool {
        self.array || self.direction.is_some()
    }
}

impl Constant {
    pub fn value(&self, abi: Abi) -> &Value {
        &self.values[abi as usize]
    }
}

/// `MPI_Comm_rank` and `MPIX_Stream_free` without their prefixes.
fn unprefixed(name: &str) -> &str {
    name.split_once('_').map_or(name, |(_, rest)| rest)
}

/// `RMA_SYNC` as `RmaSync`.
fn camel_case(name: &str) -> String {
    name.split('_').map(|word| word[..1].to_uppercase() + &word[1..].to_lowercase()).collect()
}

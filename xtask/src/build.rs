//! Runs Cargo for the program and the core library, and the C compiler for the libraries over the core.

use std::ffi::OsString;
use std::fs;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use rankwire_codegen::Library;

use crate::options::{Options, Result};

/// Returns the paths of the program and of the core library.
pub fn rust(options: &Options) -> Result<[PathBuf; 2]> {
    let mut cargo = Command::new(std::env::var_os("CARGO").unwrap_or("cargo".into()));
    // From the root, where a relative `CARGO_TARGET_DIR` means what it does to every other command.
    cargo.current_dir(concat!(env!("CARGO_MANIFEST_DIR"), "/..")).stderr(Stdio::inherit());
    cargo.args(["build", "--message-format=json-render-diagnostics", "--profile", &options.profile]);
    cargo.args(["--package=rankwire-cli", "--package=rankwire-capi"]);
    cargo.args(options.target.iter().map(|target| format!("--target={target}")));
    let output = cargo.output().map_err(|error| format!("cannot run cargo: {error}"))?;
    if !output.status.success() {
        return Err("the build failed; Cargo's messages are above".into());
    }
    let messages = serde_json::Deserializer::from_slice(&output.stdout).into_iter::<serde_json::Value>().flatten();
    let files: Vec<_> = messages.filter_map(|message| message["filenames"].as_array().cloned()).flatten().collect();
    let find = |name| {
        let path = files.iter().filter_map(|file| file.as_str().map(PathBuf::from)).find(|path| path.ends_with(name));
        path.ok_or(format!("Cargo did not build {name}"))
    };
    Ok([find("rankwire")?, find("librankwire_capi.so")?])
}

/// Returns the path of a library over the core.
pub fn c_library(Library { soname, source, needs, .. }: &Library, core: &Path, options: &Options) -> Result<PathBuf> {
    let needed = needs.iter().map(|name| core.with_file_name("libraries").join(name)).chain([core.into()]);
    let linking = "-Wl,--enable-new-dtags,-rpath,$ORIGIN,-z,nodelete";
    shared_object(
        soname,
        source,
        &Vec::from_iter(needed.map(Into::into).chain([linking.into(), "-ldl".into()])),
        core,
        options,
    )
}

/// Returns the path of the launcher's module for the dynamic loader, which uses no other library.
pub fn audit_module(core: &Path, options: &Options) -> Result<PathBuf> {
    // With -nostdlib, Zig would not find the headers either.
    let flags = ["-nostartfiles", "-ffreestanding", "-fno-stack-protector", "-Wl,--as-needed"].map(Into::into);
    shared_object("librankwire-audit.so", &rankwire_codegen::read("libraries/audit.c"), &flags, core, options)
}

/// It is kept beside `core` until its source or its command changes.
fn shared_object(soname: &str, source: &str, flags: &[OsString], core: &Path, options: &Options) -> Result<PathBuf> {
    // For another machine, the linker that Cargo is given is a C compiler.
    let linker = |target: &String| format!("CARGO_TARGET_{}_LINKER", target.to_uppercase().replace('-', "_"));
    let compiler = std::env::var_os(options.target.as_ref().map_or("CC".into(), linker)).unwrap_or("cc".into());
    let folder = core.with_file_name("libraries");
    let (library, file) = (folder.join(soname), folder.join(format!("{soname}.c")));
    let mut command = Command::new(&compiler);
    command.args(["-shared", "-fPIC", "-O1", "-foptimize-sibling-calls"]).arg(&file).arg("-o").arg(&library);
    command.args(flags).arg(format!("-Wl,-soname,{soname}"));

    fs::create_dir_all(&folder)?;
    let lock = fs::File::create(folder.join(format!("{soname}.lock")))?;
    lock.lock()?;
    let source = format!("// {command:?}\n{source}");
    if !library.exists() || !fs::read_to_string(&file).is_ok_and(|old| old == source) {
        _ = fs::remove_file(&library);
        fs::write(&file, source)?;
        let status = command.status().map_err(|error| format!("cannot run {}: {error}", compiler.display()))?;
        if !status.success() {
            return Err(format!("the C compiler failed on {}; its messages are above", file.display()).into());
        }
    }
    Ok(library)
}

//! The installed tree. No file in it names the prefix, and each is replaced by a rename, so that a running job keeps
//! the library that it has mapped.

use std::fs::{self, Permissions};
use std::io;
use std::os::unix::fs::{PermissionsExt, symlink};
use std::path::Path;
use std::process::Command;

use rankwire_spec::Spec;

use crate::build::Built;
use crate::{Options, Result};

/// One library, with the other names that `rankwire` answers to for it.
struct Interface {
    built: &'static str,
    soname: &'static str,
    links: &'static [&'static str],
    programs: &'static [&'static str],
    pkg_config: &'static [&'static str],
    link_name: &'static str,
    defines: &'static str,
}

const MPICH: Interface = Interface {
    built: "libmpi.so",
    soname: "libmpi.so.12",
    links: &["libmpi.so", "libmpich.so.12"],
    programs: &["mpiexec", "mpirun", "mpicc", "mpicxx", "mpic++", "ompi_info"],
    pkg_config: &["rankwire", "mpi", "mpi-c", "mpi-cxx", "mpich"],
    link_name: "mpi",
    defines: "",
};

const STANDARD: Interface = Interface {
    built: "libmpi_abi.so",
    soname: "libmpi_abi.so.1",
    links: &["libmpi_abi.so"],
    programs: &["mpicc_abi", "mpicxx_abi"],
    pkg_config: &["mpi_abi"],
    link_name: "mpi_abi",
    defines: " -DMPI_ABI",
};

const PROGRAM: u32 = 0o755;
const DATA: u32 = 0o644;

/// Comes before the build, so that a prefix that cannot be written fails at once.
pub fn make_folders(prefix: &Path) -> Result<()> {
    for folder in ["bin", "include", "lib/pkgconfig"].map(|name| prefix.join(name)) {
        fs::create_dir_all(&folder).map_err(|error| unwritable(&folder, error))?;
    }
    Ok(())
}

pub fn install(built: &Built, options: &Options) -> Result<()> {
    let [bin, include, lib] = ["bin", "include", "lib"].map(|folder| options.prefix.join(folder));
    write(&bin.join("rankwire"), &built.read("rankwire")?, PROGRAM)?;
    for (name, text) in Spec::load().headers() {
        write(&include.join(name), text.as_bytes(), DATA)?;
    }
    for interface in [MPICH].into_iter().chain(options.standard_abi.then_some(STANDARD)) {
        write(&lib.join(interface.soname), &built.read(interface.built)?, PROGRAM)?;
        for name in interface.links {
            replace(&lib.join(name), |new| symlink(interface.soname, new))?;
        }
        for name in interface.programs {
            replace(&bin.join(name), |new| symlink("rankwire", new))?;
        }
        for name in interface.pkg_config {
            write(&lib.join(format!("pkgconfig/{name}.pc")), pkg_config(&interface).as_bytes(), DATA)?;
        }
    }
    manual(options)
}

/// The program writes its own manual pages and shell completions, unless it is for a machine that this one is not.
fn manual(options: &Options) -> Result<()> {
    let (program, share) = (options.prefix.join("bin/rankwire"), options.prefix.join("share"));
    match Command::new(program).arg("manual").arg(&share).output() {
        Ok(output) if output.status.success() => Ok(()),
        _ if options.target.is_some() => {
            println!("For manual pages and completions, run `rankwire manual PREFIX/share` on the target machine.");
            Ok(())
        }
        Ok(output) => Err(String::from_utf8_lossy(&output.stderr).into()),
        Err(error) => Err(unwritable(&share, error).into()),
    }
}

fn pkg_config(Interface { link_name, defines, .. }: &Interface) -> String {
    let version = env!("CARGO_PKG_VERSION");
    format!(
        "prefix=${{pcfiledir}}/../..\nlibdir=${{prefix}}/lib\nincludedir=${{prefix}}/include\n\n\
         Name: Rankwire\nDescription: A GPU-aware MPI library\nVersion: {version}\n\
         Cflags: -I${{includedir}}{defines}\nLibs: -L${{libdir}} -Wl,-rpath,${{libdir}} -l{link_name}\n"
    )
}

fn write(path: &Path, contents: &[u8], mode: u32) -> Result<()> {
    replace(path, |new| {
        fs::write(new, contents)?;
        fs::set_permissions(new, Permissions::from_mode(mode))
    })
}

fn replace(path: &Path, make: impl FnOnce(&Path) -> io::Result<()>) -> Result<()> {
    let new = path.with_file_name(format!(".installing-{}", std::process::id()));
    make(&new).and_then(|()| fs::rename(&new, path)).map_err(|error| {
        _ = fs::remove_file(&new);
        unwritable(path, error).into()
    })
}

fn unwritable(path: &Path, error: io::Error) -> String {
    format!("cannot write {}: {error}; choose another --prefix", path.display())
}

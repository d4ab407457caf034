//! The installed tree. No file in it names the prefix, and each is replaced by a rename, so that a running job keeps
//! the library that it has mapped.

use std::fs::{self, Permissions};
use std::io;
use std::os::unix::fs::{PermissionsExt, symlink};
use std::path::Path;
use std::process::Command;

use rankwire_codegen::{Abi, CORE, Spec};

use crate::build;
use crate::options::{Options, Result};

/// What goes with a library: its other names, the names that `rankwire` answers to for it, and pkg-config files.
struct Companions {
    soname: &'static str,
    links: &'static [&'static str],
    programs: &'static [&'static str],
    pkg_config: &'static [&'static str],
    libraries: &'static str,
    defines: &'static str,
}

const COMPANIONS: [Companions; 5] = [
    Companions {
        soname: "libmpi.so.12",
        links: &["libmpi.so", "libmpich.so.12"],
        programs: &["mpiexec", "mpiexec.hydra", "mpirun", "orterun", "mpicc", "mpicxx", "mpic++", "ompi_info"],
        pkg_config: &["rankwire", "mpi", "mpi-c", "mpi-cxx", "mpich"],
        libraries: "-lmpi",
        defines: "",
    },
    Companions {
        soname: "libmpifort.so.12",
        links: &["libmpifort.so", "libmpichfort.so.12"],
        programs: &["mpifort", "mpif90", "mpif77"],
        pkg_config: &["mpi-fort"],
        libraries: "-lmpifort -lmpi",
        defines: "",
    },
    Companions {
        soname: "libmpi_mpifh.so.40",
        links: &["libmpi_usempif08.so.40", "libmpi_usempi_ignore_tkr.so.40"],
        programs: &[],
        pkg_config: &[],
        libraries: "",
        defines: "",
    },
    Companions {
        soname: "libmpicxx.so.12",
        links: &["libmpichcxx.so.12"],
        programs: &[],
        pkg_config: &[],
        libraries: "",
        defines: "",
    },
    Companions {
        soname: "libmpi_abi.so.1",
        links: &["libmpi_abi.so"],
        programs: &["mpicc_abi", "mpicxx_abi"],
        pkg_config: &["mpi_abi"],
        libraries: "-lmpi_abi",
        defines: " -DMPI_ABI",
    },
];

const PROGRAM: u32 = 0o755;
const DATA: u32 = 0o644;

/// Comes before the build, so that a prefix that cannot be written fails at once.
pub fn make_folders(prefix: &Path) -> Result<()> {
    for folder in ["bin", "include", "lib/pkgconfig", "share/rankwire"].map(|name| prefix.join(name)) {
        fs::create_dir_all(&folder).map_err(|error| unwritable(&folder, error))?;
    }
    Ok(())
}

pub fn install(options: &Options) -> Result<()> {
    let [bin, include, lib] = ["bin", "include", "lib"].map(|folder| options.prefix.join(folder));
    let (spec, [program, core]) = (Spec::load(), build::rust(options)?);
    write(&bin.join("rankwire"), &fs::read(program)?, PROGRAM)?;
    write(&lib.join(CORE), &fs::read(&core)?, PROGRAM)?;
    for (name, text) in spec.headers() {
        write(&include.join(name), text.as_bytes(), DATA)?;
    }
    for (path, text) in rankwire_fortran::sources(&spec) {
        write(&options.prefix.join(path), text.as_bytes(), DATA)?;
    }
    write(&lib.join("librankwire-audit.so"), &fs::read(build::audit_module(&core, options)?)?, PROGRAM)?;
    let libraries = spec.libraries().into_iter().chain(rankwire_fortran::libraries(&spec));
    for library in libraries.filter(|library| library.abi == Abi::Mpich || !options.mpich_only) {
        write(&lib.join(library.soname), &fs::read(build::c_library(&library, &core, options)?)?, PROGRAM)?;
        let Some(companions) = COMPANIONS.iter().find(|row| row.soname == library.soname) else { continue };
        for name in companions.links {
            replace(&lib.join(name), |new| symlink(library.soname, new))?;
        }
        for name in companions.programs {
            replace(&bin.join(name), |new| symlink("rankwire", new))?;
        }
        for name in companions.pkg_config {
            write(&lib.join(format!("pkgconfig/{name}.pc")), pkg_config(companions).as_bytes(), DATA)?;
        }
    }
    // Without gfortran, only builds that use pkg-config lack the modules.
    _ = Command::new(bin.join("mpifort")).args(["-fc=gfortran", "-install-modules"]).output();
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

fn pkg_config(Companions { libraries, defines, .. }: &Companions) -> String {
    let version = env!("CARGO_PKG_VERSION");
    format!(
        "prefix=${{pcfiledir}}/../..\nlibdir=${{prefix}}/lib\nincludedir=${{prefix}}/include\n\n\
         Name: Rankwire\nDescription: A GPU-aware MPI library\nVersion: {version}\n\
         Cflags: -I${{includedir}}{defines}\nLibs: -L${{libdir}} -Wl,-rpath,${{libdir}} {libraries}\n"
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

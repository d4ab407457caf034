//! Programs that were built with another MPI, whose Fortran libraries we replace too, under our plain launcher.

use std::collections::BTreeSet;
use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use rankwire_tests::fortran::{BINDINGS, program};
use rankwire_tests::{Build, Job, fetch, output_of, prefix, root, scratch};

const OPEN_MPI_FORTRAN: [&str; 3] = ["mpi_usempif08", "mpi_usempi_ignore_tkr", "mpi_mpifh"];

/// A program that records MPICH's folder as conda's do, in the way that comes before `LD_LIBRARY_PATH`.
fn with_rpath() -> PathBuf {
    let tree = fetch::mpich().display().to_string();
    let flags = format!("-I{tree}/include\n{tree}/lib/libmpi.so.12\n-Wl,--disable-new-dtags,-rpath,{tree}/lib");
    Build::new("tests/projects/sum.c").flags(flags.lines()).without_mpi()
}

#[test]
fn a_recorded_folder_does_not_decide_unless_asked() {
    let job = Job::new(with_rpath()).ranks(2);
    assert_eq!(job.succeeds(), "Rankwire: 1\n");
    assert_eq!(job.clone().rank_wrapper(["sh", "-c", "\"$0\""]).succeeds(), "Rankwire: 1\n");
    assert!(job.env("RANKWIRE_REPLACE_MPI", "off").succeeds().starts_with("MPICH"));
}

#[test]
fn a_library_that_is_loaded_late_by_its_path_is_replaced() {
    let link = scratch("late-library").join("libmpi.so");
    let theirs = fetch::mpich().join("lib/libmpi.so.12");
    std::os::unix::fs::symlink(&theirs, &link).unwrap();
    let script = "import ctypes as c, sys; text = c.create_string_buffer(8192)\n\
                  c.CDLL(sys.argv[1]).MPI_Get_library_version(text, c.byref(c.c_int())); print(text.value[:8])";
    for path in [theirs, link] {
        assert_eq!(Job::new("python3").args(["-c", script]).arg(path).ranks(1).succeeds(), "b'Rankwire'\n");
    }
}

#[test]
fn programs_that_do_not_need_the_loaders_help_run_without_it() {
    let source = scratch("unaided").join("audit.c");
    let text = "#include <mpi.h>\n#include <stdlib.h>\nint main(void) { MPI_Wtick(); return !!getenv(\"LD_AUDIT\"); }";
    fs::write(&source, text).unwrap();
    Job::c(source).ranks(1).succeeds();
}

/// As jemalloc and the thread sanitizer do.
#[test]
fn a_library_may_have_much_static_thread_local_storage() {
    let folder = scratch("static-tls");
    let build = r#"echo '__thread char big[99999]; char *at(void) { return big; }' >big.c
                   cc -shared -fPIC -ftls-model=initial-exec big.c -o big.so"#;
    output_of(Command::new("sh").args(["-ec", build]).current_dir(&folder));
    let preload = format!("LD_PRELOAD={}", folder.join("big.so").display());
    assert_eq!(Job::new(with_rpath()).rank_wrapper(["env", &preload]).ranks(2).succeeds(), "Rankwire: 1\n");
}

#[test]
fn an_mpi_that_cannot_be_replaced_is_reported() {
    let unaided = Job::new(with_rpath()).rank_wrapper(["env", "-u", "LD_AUDIT"]).ranks(2).run();
    assert!(unaided.status.success() && unaided.stderr.matches("uses another MPI").count() == 1, "{unaided}");

    // Open MPI 2 stands in for every version whose library we lack.
    let folder = scratch("old-open-mpi");
    let build = r#"cc -shared -Wl,-soname,libmpi.so.20 -xc /dev/null -o libmpi.so.20; echo 'int main() {}' >old.c
                   cc old.c -Wl,--no-as-needed ./libmpi.so.20 -Wl,-rpath,"$PWD" -o old"#;
    output_of(Command::new("sh").args(["-ec", build]).current_dir(&folder));
    let old = Job::new(folder.join("old")).ranks(2).run();
    assert!(old.status.success() && old.stderr.contains("each rank is a job by itself"), "{old}");
}

fn conda_stack() -> PathBuf {
    fetch::conda("mpich-stack", &["python=3.12", "mpich=4.3", "netcdf4=*=mpi_mpich*", "petsc4py", "mpi4py"])
}

fn debians_fortran() -> PathBuf {
    fetch::debian_files("debian-fortran", &["libmpich-dev", "libmpich12", "libopenmpi-dev", "libopenmpi3"])
}

/// Another MPI's Fortran files.
struct Theirs {
    label: &'static str,
    /// `mpif.h` and the modules.
    include: PathBuf,
    /// Its C library comes last.
    libraries: Vec<PathBuf>,
}

impl Theirs {
    fn flags(&self) -> Vec<String> {
        let folder = self.libraries[0].with_file_name("");
        // What their libraries need need not be here, since they never run.
        let link = format!("-Wl,--allow-shlib-undefined,--disable-new-dtags,-rpath,{}", folder.display());
        let flags = ["-fallow-argument-mismatch".into(), format!("-I{}", self.include.display()), link];
        flags.into_iter().chain(self.libraries.iter().map(|library| library.display().to_string())).collect()
    }

    fn programs_run_on(&self, ours: &str) {
        for binding in BINDINGS {
            let job = program(self.label, Path::new("gfortran"), &self.flags(), "standard", binding);
            assert_eq!(job.ranks(2).succeeds(), "Rankwire\n");
        }
        let (_, fortran) = self.libraries.split_last().unwrap();
        let (ours, theirs) = (symbols(&prefix().join("lib").join(ours)), fortran.iter().flat_map(|it| symbols(it)));
        let commons = symbols(&prefix().join("lib/libmpi.so.40"));
        let missing =
            Vec::from_iter(theirs.filter(|it| programs_use(it) && !ours.contains(it) && !commons.contains(it)));
        assert!(missing.is_empty(), "{}: {missing:?}", self.label);
    }
}

fn symbols(library: &Path) -> BTreeSet<String> {
    let listing = output_of(Command::new("nm").args(["-D", "--defined-only"]).arg(library));
    listing.lines().filter_map(|line| Some(line.rsplit_once(' ')?.1.into())).collect()
}

/// Whether gfortran's programs may refer to it, and it is neither an extension nor the library's own business.
fn programs_use(symbol: &str) -> bool {
    const INTERNAL: [&str; 7] = ["mpi_c_interface", "iso_c_binding", "_c2f", "_f2c", "_f082c", "_assign_", "mpirinitc"];
    const NOT_STANDARD: [&str; 4] = ["mpix", "delete_error", "mpi_cxx_complex", "ineighbor_alltoallv_init"];
    let is_procedure = symbol.trim_start_matches('p').starts_with("mpi") && symbol.ends_with('_');
    (is_procedure || symbol.starts_with("__"))
        && !INTERNAL.iter().chain(&NOT_STANDARD).any(|part| symbol.contains(part))
}

#[test]
#[ignore = "needs gfortran, and Debian's packages"]
fn fortran_programs_of_debians_mpich() {
    let (unpacked, label) = (debians_fortran(), "debian-mpich");
    let lib = fetch::debian_libraries(&unpacked);
    let include = unpacked.join(format!("usr/include/{}-linux-gnu/mpich", std::env::consts::ARCH));
    let theirs = Theirs { label, include, libraries: vec![lib.join("libmpichfort.so.12"), lib.join("libmpich.so.12")] };
    theirs.programs_run_on("libmpifort.so.12");
}

#[test]
#[ignore = "needs gfortran and micromamba"]
fn fortran_programs_of_condas_mpich() {
    let (tree, label) = (conda_stack(), "conda-mpich");
    let libraries = ["libmpifort.so.12", "libmpi.so.12"].map(|name| tree.join("lib").join(name)).into();
    Theirs { label, include: tree.join("include"), libraries }.programs_run_on("libmpifort.so.12");
}

fn open_mpi(label: &'static str, include: PathBuf, lib: &Path) -> Theirs {
    let libraries = OPEN_MPI_FORTRAN.iter().chain(&["mpi"]).map(|name| lib.join(format!("lib{name}.so.40"))).collect();
    Theirs { label, include, libraries }
}

#[test]
#[ignore = "needs gfortran, and Debian's packages"]
fn fortran_programs_of_debians_open_mpi() {
    let lib = fetch::debian_libraries(&debians_fortran());
    open_mpi("debian-open-mpi", lib.join("fortran/gfortran-mod-15/openmpi"), &lib)
        .programs_run_on("libmpi_mpifh.so.40");
}

#[test]
#[ignore = "needs gfortran and micromamba"]
fn fortran_programs_of_condas_open_mpi() {
    let tree = fetch::conda("openmpi-5", &["openmpi=5"]);
    open_mpi("conda-open-mpi", tree.join("include"), &tree.join("lib")).programs_run_on("libmpi_mpifh.so.40");
}

#[test]
#[ignore = "needs gfortran, and Debian's packages"]
fn mpichs_own_fortran_library_on_top_works_or_says_why_not() {
    let (unpacked, label) = (debians_fortran(), "on-top");
    let theirs = fetch::debian_libraries(&unpacked).join("libmpichfort.so.12");
    let include = unpacked.join(format!("usr/include/{}-linux-gnu/mpich", std::env::consts::ARCH));
    let flags = Theirs { label, include, libraries: vec![theirs] }.flags();
    let preload = format!("LD_PRELOAD={}", prefix().join("lib/libmpi.so.12").display());
    let job = program(label, Path::new("gfortran"), &flags, "on_top", "F77").rank_wrapper(["env", &preload]);
    let job = job.ranks(2).env("RANKWIRE_REPLACE_MPI", "off");
    job.succeeds();
    let errors = job.arg("attribute").fails();
    assert!(errors.contains("on top of Rankwire, and has called MPII_Comm_get_attr"), "{errors}");
}

#[test]
#[ignore = "needs micromamba"]
fn condas_petsc_and_netcdf_print_mpichs_digits() {
    let tree = conda_stack();
    let job = Job::new(tree.join("bin/python")).arg(root().join("tests/python/solvers.py")).ranks(2);
    let job = job.current_dir(scratch("solvers")).env("OMP_NUM_THREADS", "1");
    // In the other order, MPICH does not recognise MUMPS's MPI_IN_PLACE, and crashes.
    let petsc_first = job.clone().arg("--petsc-first");
    let theirs = petsc_first.clone().launcher([tree.join("bin/mpiexec")]).run();
    assert!(theirs.status.success() && theirs.stdout.starts_with("MPICH\nmumps: "), "{theirs}");
    for ours in [job, petsc_first] {
        assert_eq!(ours.succeeds(), theirs.stdout.replace("MPICH", "Rankwire"));
    }
}

/// Every double-precision driver. The other precisions make the same MPI calls.
#[test]
#[ignore = "needs Debian's packages"]
fn debians_scalapack_tests_pass_for_mpich() {
    let unpacked = fetch::debian_packages("debian-scalapack", &["scalapack-mpi-test"]);
    let (lib, folder) = (fetch::debian_libraries(&unpacked), scratch("scalapack-mpich"));
    output_of(
        Command::new("sh")
            .args(["-c", r#"cp "$0"/*.dat ."#])
            .arg(unpacked.join("usr/share/scalapack"))
            .current_dir(&folder),
    );
    let files = lib.join("scalapack/mpich-tests").read_dir().unwrap().map(|file| file.unwrap().path());
    let drivers = Vec::from_iter(files.filter(|file| file.file_name().unwrap().to_string_lossy().starts_with("xd")));
    assert!(drivers.len() >= 15, "{drivers:?}");
    for driver in drivers {
        let job = ["", "blas", "lapack"].iter().fold(Job::new(&driver), |job, part| job.library_folder(lib.join(part)));
        let outcome = job.ranks(4).current_dir(&folder).run();
        println!("{} {:.1?}", driver.display(), outcome.elapsed);
        let reports_failure =
            |line: &str| line.contains("FAILED") || line.contains("and failed") && !line.trim().starts_with("0 ");
        let has_passed =
            outcome.stdout.to_lowercase().contains("passed") && !outcome.stdout.lines().any(reports_failure);
        // The eigenvalue drivers compare two variables that they never set with copies. Where an earlier call has left a
        // NaN on the stack, that fails every case, whatever was computed.
        let is_void = outcome.stdout.contains("IL, IU, VL or VU altered");
        assert!(outcome.status.success() && (has_passed || is_void), "{outcome}");
        assert!(!outcome.stderr.contains("another MPI"), "{outcome}");
    }
}

//! Generates the Fortran bindings from `spec/`: `mpif.h`, the source of the `mpi` and `mpi_f08` modules, and the
//! libraries that they call. The libraries are C, so building them needs no Fortran compiler. They have the symbols of
//! MPICH's and of Open MPI's, so programs that were built with either run on them.
//!
//! `procedure` works out each function's Fortran arguments. `modules` and `constants` declare them in Fortran;
//! `wrappers` converts them in C, with the helpers in `spec/fortran/`; `symbols` names the results.

mod constants;
mod facts;
mod modules;
mod procedure;
mod symbols;
mod wrappers;

use rankwire_codegen::{Abi, Library, Spec, read};

use modules::Buffers;

pub fn libraries(spec: &Spec) -> Vec<Library> {
    let library = |soname, abi, needs, special_constants| Library {
        soname,
        abi,
        needs,
        source: [
            read("libraries/common.c"),
            read("fortran/start.c"),
            constants::for_c(spec, abi),
            read("fortran/variables.h"),
            read(special_constants),
            read("fortran/plugins.c"),
            read("fortran/arguments.c"),
            read("fortran/procedures.c"),
            read("fortran/sections.c"),
            symbols::of_modules(spec, abi),
            procedure::all(spec, abi).iter().map(|procedure| wrappers::source(procedure, abi)).collect(),
        ]
        .concat(),
    };
    let commons = read("fortran/variables.h") + "MPICH_VARIABLES(DEFINE)\nOPEN_MPI_VARIABLES(DEFINE)\n";
    vec![
        Library { soname: "librankwire-commons.so", abi: Abi::Mpich, needs: &[], source: commons },
        library("libmpifort.so.12", Abi::Mpich, &["libmpi.so.12"], "fortran/mpich.c"),
        library("libmpi_mpifh.so.40", Abi::OpenMpi, &["libmpi.so.40"], "fortran/open_mpi.c"),
    ]
}

/// The Fortran sources, each with its path in the installed tree.
pub fn sources(spec: &Spec) -> [(&'static str, String); 3] {
    [
        ("include/mpif.h", constants::mpif_h(spec)),
        ("share/rankwire/modules.f90", modules::source(spec, Buffers::Descriptors)),
        ("share/rankwire/modules-by-address.f90", modules::source(spec, Buffers::Addresses)),
    ]
}

//! The names that the libraries export: every spelling that compilers give a procedure, and what programs take from
//! the object files of MPICH's and Open MPI's modules, as gfortran names it. Our own modules have MPICH's names, so
//! with gfortran they need no object file either.

use rankwire_codegen::{Abi, Spec, unprefixed};

use crate::constants;
use crate::procedure::{Procedure, handle_types};

/// The predefined callbacks, and the function in `spec/fortran/procedures.c` for each.
pub const CALLBACKS: [(&str, &str); 14] = [
    ("MPI_COMM_DUP_FN", "copy_attribute"),
    ("MPI_TYPE_DUP_FN", "copy_attribute"),
    ("MPI_WIN_DUP_FN", "copy_attribute"),
    ("MPI_DUP_FN", "copy_integer_attribute"),
    ("MPI_COMM_NULL_COPY_FN", "copy_no_attribute"),
    ("MPI_TYPE_NULL_COPY_FN", "copy_no_attribute"),
    ("MPI_WIN_NULL_COPY_FN", "copy_no_attribute"),
    ("MPI_NULL_COPY_FN", "copy_no_attribute"),
    ("MPI_COMM_NULL_DELETE_FN", "delete_nothing"),
    ("MPI_TYPE_NULL_DELETE_FN", "delete_nothing"),
    ("MPI_WIN_NULL_DELETE_FN", "delete_nothing"),
    ("MPI_NULL_DELETE_FN", "delete_nothing"),
    ("MPI_CONVERSION_FN_NULL", "convert_nothing"),
    ("MPI_CONVERSION_FN_NULL_C", "convert_nothing"),
];

/// The types of `MPI_SIZEOF`'s specific procedures, as they are in those names, with their sizes.
const SIZES: [(&str, u32); 12] = [
    ("character", 1),
    ("logical", 4),
    ("int8", 1),
    ("int16", 2),
    ("int32", 4),
    ("int64", 8),
    ("real32", 4),
    ("real64", 8),
    ("real128", 16),
    ("complex32", 8),
    ("complex64", 16),
    ("complex128", 32),
];

/// The same in the `mpi` module of MPICH 4.0, and then of later versions.
const MPICH_SIZES: [(&str, u32); 16] = [
    ("ch", 1),
    ("l", 4),
    ("i", 4),
    ("r", 4),
    ("d", 8),
    ("cx", 8),
    ("i1", 1),
    ("i2", 2),
    ("i8", 8),
    ("ch1", 1),
    ("l4", 4),
    ("i4", 4),
    ("r4", 4),
    ("r8", 8),
    ("cx8", 8),
    ("cx16", 16),
];

pub fn aliases(target: &str, names: impl IntoIterator<Item = String>) -> String {
    names.into_iter().map(|name| format!("ALIAS({name}, {target});\n")).collect()
}

/// What compilers make of an external procedure's name, and of its profiling twin's.
fn spellings(name: &str) -> Vec<String> {
    let each = |name: String| [name.to_uppercase(), format!("{name}_"), format!("{name}__"), name];
    ["", "p"].into_iter().flat_map(|prefix| each(format!("{prefix}{}", name.to_lowercase()))).collect()
}

pub fn f77_names(procedure: &Procedure) -> Vec<String> {
    let with_c_ptr = procedure.has_cptr_form().then(|| spellings(&format!("{}_cptr", procedure.name)));
    [spellings(&procedure.name), with_c_ptr.unwrap_or_default()].concat()
}

/// `suffix` is `f08`, or `f08ts` for a procedure that takes descriptors.
pub fn f08_names(name: &str, suffix: &str, abi: Abi) -> Vec<String> {
    let name = name.to_lowercase();
    let mut names = vec![format!("{name}_{suffix}_"), format!("p{name}_{suffix}_")];
    if abi == Abi::Mpich {
        // MPICH's profiling names start with `pmpir_`, and version 4.0 ends a large form's with `_large`.
        names.extend(name.strip_suffix("_c").map(|small| format!("{small}_{suffix}_large_")));
        let own = names.iter().filter(|name| !name.starts_with('p'));
        names.extend(Vec::from_iter(own.map(|name| format!("p{}", name.replacen('_', "r_", 1)))));
        if ["mpi_status_f2f08", "mpi_status_f082f"].contains(&name.as_str()) {
            names.extend([in_module("mpi_f08_types", &name), in_module("mpi_f08_types", &format!("p{name}"))]);
        }
    }
    names
}

fn in_module(module: &str, name: &str) -> String {
    format!("__{module}_MOD_{}", name.to_lowercase())
}

/// All but the procedures that have a function in C.
pub fn of_modules(spec: &Spec, abi: Abi) -> String {
    let is_mpich = abi == Abi::Mpich;
    let mut source = callbacks() + &sizeof(abi);
    let sync = [spellings("MPI_F_sync_reg"), f08_names("MPI_F_sync_reg", "f08", abi)].concat();
    source += &aliases("sync_registers", sync.into_iter().chain(f08_names("MPI_F_sync_reg", "f08ts", abi)));

    let constants_module = if is_mpich { "mpi_f08_compile_constants" } else { "mpi_f08_types" };
    for constant in constants::all(spec, abi).iter().filter(|constant| constant.handle.is_some()) {
        source += &format!("const int {} = {};\n", in_module(constants_module, &constant.name), constant.value);
    }
    let status_bytes = 4 * constants::in_c(spec, abi, "MPI_F_STATUS_SIZE");
    // Each family has defined its types in two modules, by binding or by version.
    for module in ["mpi_f08_types", if is_mpich { "mpi_constants" } else { "mpi_types" }] {
        source += &type_information(module, "MPI_Status", status_bytes, "copy_status");
        for handle in handle_types(spec) {
            source += &type_information(module, handle, 4, "copy_handle");
            source += &comparisons(module, handle, abi);
        }
    }
    source
}

fn callbacks() -> String {
    let names = |name| [spellings(name), vec![in_module("mpi_f08_callbacks", name)]].concat();
    let source: String = CALLBACKS.iter().map(|(name, target)| aliases(target, names(name))).collect();
    // In a program that is not position-independent, each name has an address of its own.
    let null_conversions =
        CALLBACKS.iter().filter(|(_, target)| *target == "convert_nothing").flat_map(|it| names(it.0));
    let is_null = null_conversions.map(|name| format!("it == (void *){name}")).collect::<Vec<_>>().join(" || ");
    source + &format!("static void *conversion(void *it) {{ return {is_null} ? NULL : it; }}\n")
}

fn sizeof(abi: Abi) -> String {
    let mut source = aliases("size_from_descriptor", f08_names("MPI_Sizeof", "f08ts", abi));
    for (kind, bytes) in SIZES {
        let ranks = ["scalar".into()].into_iter().chain((1..=15).map(|rank| format!("r{rank}")));
        let names = ranks.flat_map(|rank| ["", "p"].map(|prefix| format!("{prefix}mpi_sizeof_{kind}_{rank}_")));
        let letter = if kind.ends_with(char::is_numeric) { "x" } else { "" };
        let mpichs = (abi == Abi::Mpich).then(|| in_module("mpi_f08_types", &format!("mpi_sizeof_{letter}{kind}")));
        source += &aliases(&format!("size_is_{bytes}"), names.chain(mpichs));
    }
    for (kind, bytes) in MPICH_SIZES.into_iter().filter(|_| abi == Abi::Mpich) {
        let names = ["", "v"].map(|array| in_module("mpi_sizeofs", &format!("mpi_sizeof_{kind}{array}")));
        source += &aliases(&format!("size_is_{bytes}"), names);
    }
    source
}

/// The procedures behind `==` and `/=`. MPICH's also compare a handle with an integer.
fn comparisons(module: &str, handle: &str, abi: Abi) -> String {
    let short = unprefixed(handle);
    let names = |mpich: &str, open_mpi: &str| match (abi, module) {
        (Abi::Mpich, "mpi_constants") => vec![format!("{short}{mpich}")],
        (Abi::Mpich, _) => [mpich, &format!("f08_{mpich}_f"), &format!("f_{mpich}_f08")]
            .map(|operator| format!("{handle}_{operator}"))
            .into(),
        _ => vec![format!("ompi_{short}_op_{open_mpi}")],
    };
    let mangled = |names: Vec<String>| names.into_iter().map(|name| in_module(module, &name));
    aliases("equal", mangled(names("eq", "eq"))) + &aliases("unequal", mangled(names("neq", "ne")))
}

fn type_information(module: &str, name: &str, bytes: i64, copy: &str) -> String {
    let full_name = format!("{module}_M{}", name[1..].to_lowercase());
    let [initial, copier, table] =
        ["def_init", "copy", "vtab"].map(|what| format!("__{module}_MOD___{what}_{full_name}"));
    // gfortran tells types apart by this hash of the name.
    let hash =
        full_name.bytes().fold(0u32, |hash, byte| hash.wrapping_mul(65599).wrapping_add(byte.into())) % 100_000_000;
    format!(
        "char {initial}[{bytes}];\nALIAS({copier}, {copy});\n\
         struct vtable {table} = {{{hash}, {bytes}, NULL, {initial}, {copier}}};\n"
    )
}

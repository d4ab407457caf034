//! Our headers against those of PyPI's `mpich`, for both binary interfaces, and our libraries against our headers.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
use std::process::Command;

use rankwire_tests::{fetch, output_of, prefix, scratch};

struct Interface {
    name: &'static str,
    header: &'static str,
    library: &'static str,
    defines: &'static [&'static str],
}

const INTERFACES: [Interface; 2] = [
    Interface { name: "mpich", header: "mpi.h", library: "libmpi.so.12", defines: &[] },
    Interface { name: "standard", header: "mpi_abi.h", library: "libmpi_abi.so.1", defines: &["-DMPI_ABI"] },
];

/// Names in MPICH's headers that are its own business.
const NOT_STANDARD: [&str; 7] = [
    "MPI_FILE_DEFINED",
    "MPI_PROTO_H_INCLUDED",
    "MPI_T_VERBOSITY_INVALID",
    "MPI_T_BIND_INVALID",
    "MPI_T_SCOPE_INVALID",
    "MPI_T_PVAR_CLASS_INVALID",
    "MPI_ABI_",
];

/// PyTorch and AMReX test these macros, and include `mpi-ext.h` only for Open MPI.
const GPU_QUERY: &str = "#include <mpi.h>
#if !MPIX_CUDA_AWARE_SUPPORT || !OMPI_HAVE_MPI_EXT_CUDA || !OMPI_HAVE_MPI_EXT_ROCM
#error
#endif
#include <mpi-ext.h>
int query(void) { return MPIX_Query_cuda_support() + MPIX_Query_rocm_support() + MPIX_Query_hip_support(); }
";

impl Interface {
    fn ours(&self) -> String {
        std::fs::read_to_string(prefix().join("include").join(self.header)).unwrap()
    }

    /// Runs the C compiler on `code`, which follows the `mpi.h` of `tree`.
    fn compile(&self, tree: &Path, file: &Path, code: &str, flags: &[&str]) -> String {
        std::fs::write(file, format!("#include <mpi.h>\n{code}")).unwrap();
        let mut command = Command::new("cc");
        command.current_dir(file.parent().unwrap()).arg(file).arg("-I").arg(tree.join("include"));
        output_of(command.args(self.defines).args(flags))
    }

    fn source(&self, test: &str) -> PathBuf {
        scratch(&format!("headers-{test}-{}", self.name)).join("probe.c")
    }
}

fn words(text: &str) -> impl Iterator<Item = &str> {
    text.split(|c: char| !c.is_ascii_alphanumeric() && c != '_').filter(|word| !word.is_empty())
}

/// The declarations of functions and function types, which take one line each.
fn prototypes(header: &str) -> impl Iterator<Item = &str> {
    header.lines().filter(|line| line.ends_with(");"))
}

#[test]
fn constants_and_layouts_equal_mpichs() {
    for interface in INTERFACES {
        let (ours, file) = (interface.ours(), interface.source("values"));
        let theirs = interface.compile(&fetch::mpich(), &file, "", &["-E", "-P", "-dD"]);
        let known: BTreeSet<_> = words(&theirs).collect();
        let definitions = ours.lines().filter_map(|line| line.strip_prefix("#define ")?.split_once(' '));
        let constants = definitions.filter(|(name, value)| {
            let is_number = value.contains(|c: char| c.is_ascii_digit()) && !value.contains('"');
            is_number && (name.starts_with("MPI_") || known.contains(name))
        });
        let last_words = ours.lines().filter_map(|line| line.strip_suffix(';').filter(|it| !it.ends_with(')')));
        let is_type = |word: &&str| word.starts_with("MPI_") && word.contains(|c: char| c.is_ascii_lowercase());
        let types =
            last_words.filter(|line| !line.ends_with(']')).filter_map(|line| words(line).last()).filter(is_type);
        let fields = ["MPI_SOURCE", "MPI_TAG", "MPI_ERROR"].map(|field| format!("offsetof(MPI_Status, {field})"));
        let expressions: Vec<_> = (constants.flat_map(|(name, _)| [name.into(), format!("sizeof({name})")]))
            .chain(types.flat_map(|name| [format!("sizeof({name})"), format!("_Alignof({name})")]))
            .chain(fields)
            .collect();
        assert!(expressions.len() > 600, "only {} were found", expressions.len());

        let prints: String =
            expressions.iter().map(|it| format!("printf(\"{it} %lld\\n\", (long long)({it}));\n")).collect();
        let program = format!("#include <stddef.h>\n#include <stdio.h>\nint main(void) {{\n{prints}}}\n");
        let [our_values, their_values] = [prefix(), &fetch::mpich()].map(|tree| {
            interface.compile(tree, &file, &program, &["-o", "probe"]);
            output_of(&mut Command::new(file.with_file_name("probe")))
        });
        let differing: Vec<_> = our_values.lines().zip(their_values.lines()).filter(|(a, b)| a != b).collect();
        assert!(differing.is_empty(), "{}: {differing:?}", interface.name);
    }
}

#[test]
fn prototypes_agree_with_mpichs_and_nothing_is_missing() {
    for interface in INTERFACES {
        let (ours, file) = (interface.ours(), interface.source("prototypes"));
        let theirs = interface.compile(&fetch::mpich(), &file, "", &["-E", "-P", "-dD"]);
        // MPICH numbers its functions, for its own profiling interface, with names that look like the standard's.
        let theirs: String = theirs.split_inclusive(';').filter(|item| !item.contains("enum QMPI_")).collect();
        let (our_names, their_names) = (words(&ours).collect::<BTreeSet<_>>(), words(&theirs).collect::<BTreeSet<_>>());

        let wanted = |name: &&&str| name.starts_with("MPI_") && !NOT_STANDARD.iter().any(|own| name.starts_with(own));
        let mut missing: Vec<_> = their_names.difference(&our_names).filter(wanted).collect();
        missing.retain(|name| !["MPI_ABI", "MPI_INCLUDED"].contains(name));
        assert!(missing.is_empty(), "{}: {missing:?}", interface.name);

        // C refuses a second declaration that disagrees with the first.
        let is_known = |line: &&str| words(line).all(|word| !word.contains("MPIX_") || their_names.contains(word));
        let declarations: Vec<_> = prototypes(&ours).filter(is_known).collect();
        assert!(declarations.len() > 1300, "only {} were found", declarations.len());
        let macros = their_names.iter().filter(|name| name.ends_with("_c2f") || name.ends_with("_f2c"));
        let code = macros.map(|name| format!("#undef {name}\n")).collect::<String>() + &declarations.join("\n");
        interface.compile(&fetch::mpich(), &file, &code, &["-fsyntax-only"]);
    }
}

#[test]
fn each_library_exports_exactly_what_its_header_declares() {
    for interface in INTERFACES {
        let ours = interface.ours();
        let functions =
            prototypes(&ours).filter(|line| !line.starts_with("typedef")).map(|line| line.split('(').next());
        let variables = ours.lines().filter(|line| line.starts_with("extern ") && line.ends_with(';')).map(Some);
        let declared: BTreeSet<_> = functions.chain(variables).filter_map(|text| words(text?).last()).collect();

        let library = prefix().join("lib").join(interface.library);
        let symbols = output_of(Command::new("nm").args(["-D", "--defined-only"]).arg(&library));
        let names = symbols.lines().filter_map(|line| line.split(' ').next_back());
        // Only MPICH's own Fortran and C++ libraries call these.
        let exported: BTreeSet<_> = names.filter(|name| !name.starts_with("MPII_")).collect();
        let differing: Vec<_> = declared.symmetric_difference(&exported).collect();
        assert!(differing.is_empty(), "{}: {differing:?}", interface.name);

        let dynamic = output_of(Command::new("readelf").arg("-d").arg(&library));
        assert!(dynamic.contains(&format!("soname: [{}]", interface.library)), "{dynamic}");
    }
}

#[test]
fn headers_are_clean_in_old_c_and_in_cxx() {
    for interface in INTERFACES {
        for language in [["-std=c99", "-xc"], ["-std=c++11", "-xc++"]] {
            let file = interface.source("clean");
            std::fs::write(&file, GPU_QUERY).unwrap();
            let mut command = Command::new("cc");
            command.args(language).args(interface.defines).args(["-fsyntax-only", "-Wall", "-Wextra", "-pedantic"]);
            output_of(command.args(["-Werror", "-I"]).arg(prefix().join("include")).arg(file));
        }
    }
}

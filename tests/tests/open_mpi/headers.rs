//! The table's column for Open MPI, and our `libmpi.so.40`, against the real headers and libraries.

use std::collections::BTreeSet;
use std::fs;
use std::path::PathBuf;
use std::process::Command;

use rankwire_codegen::{Abi, Spec, Value};
use rankwire_tests::{exports, fetch, output_of, prefix, scratch};

/// Names in their headers that the table leaves out: fault tolerance, macros, and sizes that nothing here fills.
const LEFT_OUT: [&str; 8] = [
    "MPI_FT",
    "MPI_ERR_PROC_FAILED",
    "MPI_ERR_PROC_FAILED_PENDING",
    "MPI_ERR_REVOKED",
    "MPI_ATTR_PREDEFINED_KEY_MAX",
    "MPI_INFO_KEY_SESSION_PSET_SIZE",
    "MPI_CXX_COMPLEX",
    "MPI_H",
];

struct Release {
    include: PathBuf,
    library: PathBuf,
    folder: PathBuf,
}

fn words(text: &str) -> BTreeSet<&str> {
    text.split(|c: char| !c.is_ascii_alphanumeric() && c != '_').collect()
}

impl Release {
    fn compile(&self, code: &str, flags: &[&str]) -> String {
        let file = self.folder.join("probe.c");
        fs::write(&file, format!("#include <stddef.h>\n#include <mpi.h>\n#include <mpi-ext.h>\n{code}")).unwrap();
        output_of(
            Command::new("cc")
                .args(["-w", "-DOMPI_OMIT_MPI1_COMPAT_DECLS=0", "-I"])
                .arg(&self.include)
                .arg(file)
                .args(flags),
        )
    }

    fn check(&self) {
        let (spec, header) = (Spec::load(), self.compile("", &["-E", "-P", "-dD"]));
        let theirs = words(&header);
        self.check_constants(&spec, &theirs);

        // C refuses a second declaration that disagrees with the first. `const` is no part of a binary interface.
        let known = spec.symbols(Abi::OpenMpi).filter(|symbol| theirs.contains(symbol.name.as_str()));
        let declarations: Vec<_> =
            known.map(|it| format!("#undef {}\n{};\n", it.name, spec.prototype(&it, ""))).collect();
        assert!(declarations.len() > 400, "only {} were found", declarations.len());
        self.compile(&declarations.concat(), &["-fsyntax-only", "-Dconst="]);

        let ours = exports(&prefix().join("lib/libmpi.so.40"));
        let is_absent_extension =
            |name: &str| ["MPIX_Comm_", "OMPI_Affinity", "MPI_Session_set_info"].iter().any(|it| name.contains(it));
        let is_unnamed_type = |name: &str| {
            ["ldblcplex", "c_short_float_complex", "cxx_sfltcplex"]
                .map(|it| format!("ompi_mpi_{it}"))
                .contains(&name.into())
        };
        // These are Fortran's procedures, as some compilers spell them. In C each is a macro for another name.
        let is_fortran = |name: &str| name.starts_with("MPI_") && name.contains("_FN");
        let differing: Vec<_> = (exports(&self.library).into_iter())
            .filter(|(name, _)| theirs.contains(name.as_str()) && !is_absent_extension(name) && !is_unnamed_type(name))
            .filter(|(name, size)| !is_fortran(name) && ours.get(name) != Some(size))
            .collect();
        assert!(differing.is_empty(), "{differing:?}");
    }

    fn check_constants(&self, spec: &Spec, theirs: &BTreeSet<&str>) {
        let (mut conditions, mut listed) = (Vec::new(), BTreeSet::from(LEFT_OUT));
        for constant in spec.constants.iter().filter(|constant| theirs.contains(constant.name.as_str())) {
            let (name, value) = (&constant.name, constant.value(Abi::OpenMpi));
            listed.insert(name);
            conditions.push(match value {
                Value::Number(number) => format!("(long){name} == {number}"),
                Value::Object(symbol, _) | Value::Function(symbol) => format!("(void *){name} == (void *)&{symbol}"),
                _ if name.starts_with("MPI_F") => format!("sizeof {name} == sizeof(void *)"),
                _ => panic!("they have {name}, and the table says that they do not"),
            });
        }
        let is_constant = |name: &&&str| name.starts_with("MPI_") && !name.contains(char::is_lowercase);
        let fields = ["MPI_SOURCE", "MPI_TAG", "MPI_ERROR", "_cancelled", "_ucount"];
        listed.extend(fields);
        let missing: Vec<_> = theirs.difference(&listed).filter(is_constant).collect();
        assert!(missing.is_empty() && conditions.len() > 280, "{missing:?} {}", conditions.len());

        conditions
            .extend(fields.iter().zip(0..).map(|(field, word)| format!("offsetof(MPI_Status, {field}) == 4 * {word}")));
        conditions.push("sizeof(MPI_Status) == 24 && sizeof(MPI_Offset) == 8 && sizeof(MPI_Fint) == 4".into());
        // The compiler folds each condition, and the error attribute quotes one that is false.
        let check = |(index, condition)| {
            format!(
                "void wrong{index}(void) __attribute__((error({condition:?})));\nif (!({condition})) wrong{index}();\n"
            )
        };
        let checks: String = conditions.iter().enumerate().map(check).collect();
        self.compile(&format!("void check(void) {{\n{checks}}}\n"), &["-O1", "-c", "-o", "/dev/null"]);
    }
}

#[test]
fn the_interface_is_that_of_open_mpi_5() {
    let tree = fetch::openmpi();
    Release { include: tree.join("include"), library: tree.join("lib/libmpi.so.40"), folder: scratch("open-mpi-5") }
        .check();
}

#[test]
#[ignore = "needs Debian's package archive"]
fn the_interface_is_that_of_open_mpi_4() {
    let lib = fetch::open_mpi_4();
    let include = lib.join("openmpi/include");
    let fortran = fs::read_to_string(include.join("mpif-handles.h")).unwrap();
    Release { include, library: lib.join("libmpi.so.40"), folder: scratch("open-mpi-4") }.check();

    let mut compared = 0;
    for constant in Spec::load().constants {
        if let (Value::Object(_, number), true) =
            (constant.value(Abi::OpenMpi), fortran.contains(&format!("({}=", constant.name)))
        {
            assert!(fortran.contains(&format!("({}={number})", constant.name)), "{}", constant.name);
            compared += 1;
        }
    }
    assert!(compared > 90, "only {compared} were found");
}

fn main() {
    rankwire_spec::build_library(rankwire_spec::Abi::Mpich, "libmpi.so.12");
}

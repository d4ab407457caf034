fn main() {
    rankwire_spec::build_library(rankwire_spec::Abi::Standard, "libmpi_abi.so.1");
}

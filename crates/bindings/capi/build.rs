fn main() {
    rankwire_codegen::build_core();
}

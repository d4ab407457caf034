fn main() {
    rankwire_spec::build_interface();
}

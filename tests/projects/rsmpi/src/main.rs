use mpi::{collective::SystemOperation, traits::*};

fn main() {
    let universe = mpi::initialize().expect("MPI starts once");
    let (world, mut sum) = (universe.world(), 0);
    world.all_reduce_into(&world.rank(), &mut sum, SystemOperation::sum());
    if world.rank() == 0 {
        println!("{:.8}: {sum}", mpi::environment::library_version().expect("the version is text"));
    }
}

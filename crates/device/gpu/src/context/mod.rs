//! What Rankwire keeps in one GPU context: streams, memory pools and modules, gathered in `gpu`.

#[allow(unsafe_code)]
pub mod background;
pub mod gpu;
#[allow(unsafe_code)]
pub mod guard;
#[allow(unsafe_code)]
pub mod modules;
#[allow(unsafe_code)]
pub mod order;
#[allow(unsafe_code)]
pub mod pool;
pub mod process;
#[allow(unsafe_code)]
pub mod registered;
#[allow(unsafe_code)]
pub mod streams;
#[allow(unsafe_code)]
pub mod unmapper;

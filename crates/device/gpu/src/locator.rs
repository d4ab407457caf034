//! Finds the GPU drivers that the program has loaded.

use crate::driver::{Driver, Vendor};
use crate::loader::{LoadWatch, loaded_libraries};

pub struct Locator {
    /// Fires whenever there is more to do than answer "host".
    pub attention: LoadWatch,
    libraries: LoadWatch,
    drivers: Vec<&'static dyn Driver>,
}

impl Locator {
    pub fn new(enabled: bool) -> Self {
        let attention = if enabled { LoadWatch::always() } else { LoadWatch::never() };
        Self { attention, libraries: LoadWatch::always(), drivers: Vec::new() }
    }

    #[cold]
    fn find_drivers(&mut self) {
        let libraries = loaded_libraries();
        self.libraries = LoadWatch::after(&libraries);
        let open =
            |vendor: Vendor| libraries.iter().filter(|path| vendor.owns(path)).find_map(|path| vendor.open(path).ok());
        self.drivers = Vendor::ALL.into_iter().filter_map(open).collect();
        self.attention = if self.drivers.is_empty() { LoadWatch::after(&libraries) } else { LoadWatch::always() };
    }

    pub fn is_on_host(&mut self, address: usize) -> bool {
        self.drivers().iter().all(|driver| driver.is_on_host(address))
    }

    pub fn drivers(&mut self) -> &[&'static dyn Driver] {
        if self.attention.fired() && self.libraries.fired() {
            self.find_drivers();
        }
        &self.drivers
    }
}

//! Buffers for the simulation: on the host or the mock GPU, in one run or strided.

use rankwire_datatype::Datatype;
use rankwire_engine::{Buffer, Engine, Place};
use rankwire_gpu::{Device, Scratch};

const GAP: u8 = 0xee;

pub struct Storage {
    host: Vec<u8>,
    on_device: Option<(Scratch, Device)>,
    /// Bytes in a block and from one block to the next.
    shape: (usize, usize),
    len: usize,
}

pub fn content(message: u32, len: usize) -> Vec<u8> {
    let mut bytes = vec![0; len];
    fastrand::Rng::with_seed(message.into()).fill(&mut bytes);
    bytes
}

impl Storage {
    pub fn new(engine: &mut Engine, packed: &[u8], strided: bool, device: Option<Device>) -> Self {
        let shape = if strided { (24, 40) } else { (packed.len().max(1), packed.len().max(1)) };
        let mut host = vec![GAP; packed.len().div_ceil(shape.0) * shape.1 + 1];
        for (to, block) in host.chunks_mut(shape.1).zip(packed.chunks(shape.0)) {
            to[..block.len()].copy_from_slice(block);
        }
        let on_device = device.map(|device| (engine.gpus.scratch(device, host.len()).unwrap(), device));
        let mut storage = Self { host, on_device, shape, len: packed.len() };
        storage.mirror(engine, true);
        storage
    }

    fn mirror(&mut self, engine: &mut Engine, upload: bool) {
        let Some((scratch, device)) = &self.on_device else { return };
        let host = rankwire_gpu::Span::plain(self.host.as_mut_ptr() as usize, Place::Host);
        let device = rankwire_gpu::Span::plain(scratch.address(), Place::Device(*device));
        let (to, from) = if upload { (device, host) } else { (host, device) };
        // SAFETY: both are as long as `host`, and the copy is waited for.
        let ticket = unsafe { engine.gpus.copy(to, from, self.host.len() as u64) }.unwrap();
        engine.gpus.wait(ticket).unwrap();
    }

    pub fn buffer(&mut self, engine: &mut Engine) -> Buffer {
        let address = self.on_device.as_ref().map_or(self.host.as_mut_ptr() as usize, |(scratch, _)| scratch.address());
        let (block, stride) = self.shape;
        let datatype = Datatype::BYTE.vector(self.len.div_ceil(block) as i64, block as i64, stride as i64).unwrap();
        // SAFETY: the simulation keeps each storage until its request has finished.
        unsafe { engine.buffer(address, 1, &datatype) }.part(0..self.len as u64)
    }

    /// The packed bytes, after checking that the gaps are untouched.
    pub fn packed(&mut self, engine: &mut Engine) -> Vec<u8> {
        self.mirror(engine, false);
        let mut packed = Vec::new();
        for chunk in self.host.chunks(self.shape.1) {
            let (block, gap) = chunk.split_at(self.shape.0.min(self.len - packed.len()).min(chunk.len()));
            assert!(gap.iter().all(|&byte| byte == GAP), "a gap was written");
            packed.extend_from_slice(block);
        }
        packed
    }
}

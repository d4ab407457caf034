//! NVIDIA's management library, loaded at run time. A call that is missing or fails gives an unknown value.

use std::ffi::{CStr, c_int, c_uint, c_void};

use libloading::Library;

use crate::{
    BusId, Gpu, MAX_NODES, Vendor,
    card::{Card, FarEnd},
};

const MAX_NVLINKS: c_uint = 36;
const TEXT_BYTES: usize = 256;

#[derive(Clone, Copy, Default)]
#[repr(transparent)]
struct Device(*mut c_void);

/// `nvmlPciInfo_t`.
#[derive(Default)]
#[repr(C)]
struct PciInfo {
    short_bus_id: [u8; 16],
    numbers: [c_uint; 5],
    bus_id: [u8; 32],
}

impl PciInfo {
    fn bus_id(&self) -> Option<BusId> {
        until_nul(&self.bus_id)?.parse().ok()
    }
}

/// Calls a function of the library by name, and gives `Some(())` if it exists and succeeds.
/// The caller states the function's parameter types, and passes pointers to live values of the documented size.
macro_rules! call {
    ($nvml:expr, $name:literal $(, $argument:expr => $kind:ty)*) => {{
        // SAFETY: each use spells the prototype that NVML documents for `$name`, and its outputs outlive the call.
        let status = unsafe {
            $nvml.0.get::<unsafe extern "C" fn($($kind),*) -> c_int>($name).ok().map(|function| function($($argument),*))
        };
        (status == Some(0)).then_some(())
    }};
}

/// As `call`, for a function whose last parameter receives the answer.
macro_rules! ask {
    ($nvml:expr, $name:literal $(, $argument:expr => $kind:ty)*; $answer:ty) => {{
        let mut answer = <$answer>::default();
        call!($nvml, $name $(, $argument => $kind)*, &raw mut answer => *mut $answer).map(|()| answer)
    }};
}

struct Nvml(Library);

/// Every card that NVML lists; none if there is no NVML, as on most Jetsons.
pub fn cards() -> Vec<Card> {
    let Some(nvml) = Nvml::open() else { return Vec::new() };
    let count = ask!(nvml, "nvmlDeviceGetCount_v2"; c_uint).unwrap_or(0).min(MAX_NODES as c_uint);
    let devices: Vec<_> = (0..count).filter_map(|index| nvml.device(index)).collect();
    devices.iter().flat_map(|&device| nvml.entries(device, &devices)).collect()
}

impl Nvml {
    fn open() -> Option<Self> {
        // SAFETY: NVML's initialisers have no preconditions.
        let nvml = Self(unsafe { Library::new("libnvidia-ml.so.1") }.ok()?);
        call!(nvml, "nvmlInit_v2").map(|()| nvml)
    }

    fn device(&self, index: c_uint) -> Option<Device> {
        ask!(self, "nvmlDeviceGetHandleByIndex_v2", index => c_uint; Device)
    }

    /// The card, or its MIG instances if it is partitioned.
    fn entries(&self, device: Device, all: &[Device]) -> Vec<Card> {
        let card = Card { gpu: self.describe(device), nvlinks: self.nvlinks(device), peers: self.peers(device, all) };
        let slots = ask!(self, "nvmlDeviceGetMaxMigDeviceCount", device => Device; c_uint).unwrap_or(0);
        let instance =
            |slot| ask!(self, "nvmlDeviceGetMigDeviceHandleByIndex", device => Device, slot => c_uint; Device);
        let partition = |(partition, instance)| {
            let Gpu { name, uuid, memory_bytes, memory_used_bytes, bar_bytes, .. } = self.describe(instance);
            let partition = Some(partition);
            let gpu = Gpu { name, uuid, memory_bytes, memory_used_bytes, bar_bytes, partition, ..card.gpu.clone() };
            Card::new(gpu)
        };
        let partitions: Vec<_> = (0..slots.min(64)).filter_map(instance).enumerate().map(partition).collect();
        if partitions.is_empty() { vec![card] } else { partitions }
    }

    fn describe(&self, device: Device) -> Gpu {
        const CORE_CLOCK: c_uint = 1;
        const MEMORY_CLOCK: c_uint = 2;
        let clock =
            |kind| ask!(self, "nvmlDeviceGetClockInfo", device => Device, kind => c_uint; c_uint).map(u64::from);
        let memory = ask!(self, "nvmlDeviceGetMemoryInfo", device => Device; [u64; 3]);
        let (mut name, mut uuid, mut major) = ([0; TEXT_BYTES], [0; TEXT_BYTES], 0);
        let length = TEXT_BYTES as c_uint;
        call!(self, "nvmlDeviceGetName", device => Device, name.as_mut_ptr() => *mut u8, length => c_uint);
        call!(self, "nvmlDeviceGetUUID", device => Device, uuid.as_mut_ptr() => *mut u8, length => c_uint);
        let minor =
            ask!(self, "nvmlDeviceGetCudaComputeCapability", device => Device, &raw mut major => *mut c_int; c_int);
        Gpu {
            name: until_nul(&name),
            uuid: until_nul(&uuid),
            bus_id: self.bus_id(device),
            architecture: minor.map(|minor| format!("sm_{major}{minor}")),
            memory_bytes: memory.map(|[total, _, _]| total),
            memory_used_bytes: self.used_memory(device).or(memory.map(|[_, _, used]| used)),
            bar_bytes: ask!(self, "nvmlDeviceGetBAR1MemoryInfo", device => Device; [u64; 3]).map(|[total, ..]| total),
            temperature_celsius: ask!(self, "nvmlDeviceGetTemperature", device => Device, 0 => c_uint; c_uint)
                .map(f64::from),
            power_watts: ask!(self, "nvmlDeviceGetPowerUsage", device => Device; c_uint)
                .map(|milli| f64::from(milli) / 1e3),
            core_clock_mhz: clock(CORE_CLOCK),
            memory_clock_mhz: clock(MEMORY_CLOCK),
            load_percent: ask!(self, "nvmlDeviceGetUtilizationRates", device => Device; [c_uint; 2])
                .map(|[gpu, _]| gpu.into()),
            ..Gpu::unknown(Vendor::Nvidia)
        }
    }

    /// Without the driver's own reserve, as nvidia-smi counts it.
    fn used_memory(&self, device: Device) -> Option<u64> {
        #[repr(C)]
        struct Memory {
            version: c_uint,
            total_reserved_free_used: [u64; 4],
        }
        let mut memory = Memory { version: 2 << 24 | size_of::<Memory>() as c_uint, total_reserved_free_used: [0; 4] };
        call!(self, "nvmlDeviceGetMemoryInfo_v2", device => Device, &raw mut memory => *mut Memory)?;
        Some(memory.total_reserved_free_used[3])
    }

    fn bus_id(&self, device: Device) -> Option<BusId> {
        ask!(self, "nvmlDeviceGetPciInfo_v3", device => Device; PciInfo)?.bus_id()
    }

    fn nvlinks(&self, device: Device) -> Vec<FarEnd> {
        const SWITCH: c_uint = 2;
        let far_end = |link| {
            ask!(self, "nvmlDeviceGetNvLinkState", device => Device, link => c_uint; c_uint).filter(|&up| up == 1)?;
            if ask!(self, "nvmlDeviceGetNvLinkRemoteDeviceType", device => Device, link => c_uint; c_uint)
                == Some(SWITCH)
            {
                return Some(FarEnd::Switch);
            }
            let remote = ask!(self, "nvmlDeviceGetNvLinkRemotePciInfo_v2", device => Device, link => c_uint; PciInfo);
            remote?.bus_id().map(FarEnd::Card)
        };
        (0..MAX_NVLINKS).filter_map(far_end).collect()
    }

    fn peers(&self, device: Device, all: &[Device]) -> Vec<(BusId, bool)> {
        const READ: c_uint = 0;
        let reaches = |&other: &Device| {
            let status =
                ask!(self, "nvmlDeviceGetP2PStatus", device => Device, other => Device, READ => c_uint; c_uint)?;
            Some((self.bus_id(other)?, status == 0))
        };
        all.iter().filter(|other| other.0 != device.0).filter_map(reaches).collect()
    }
}

impl Drop for Nvml {
    fn drop(&mut self) {
        call!(self, "nvmlShutdown");
    }
}

fn until_nul(bytes: &[u8]) -> Option<String> {
    let text = CStr::from_bytes_until_nul(bytes).ok()?.to_string_lossy();
    (!text.is_empty()).then(|| text.into())
}

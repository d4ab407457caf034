//! The [`Driver`] that both vendors share, and the [`Dialect`] in which each says what it does differently.

use std::ffi::{CStr, c_char, c_int, c_uint};
use std::ptr::null_mut;
use std::time::Duration;

use libloading::os::unix::Library;

use super::calls::{Call, Shared, Status, call};
use super::{
    Allocation, Attribute, Context, Driver, Event, Function, Grid, IpcHandle, MemoryKind, Module, Program, Rows,
    Stream, Vendor,
};
use crate::error::code;
use crate::{Error, Result};

pub const PORTABLE_AND_MAPPED: c_uint = 1 | 2;
pub const NON_BLOCKING: c_uint = 1;
pub const DISABLE_TIMING: c_uint = 2;
pub const SYNC_MEMOPS: c_int = 6;
pub const LAUNCH_BUFFER: usize = 1;
pub const LAUNCH_BUFFER_SIZE: usize = 2;

/// Methods that take no context run in the current one. The `unsafe` ones have [`Driver`]'s contract.
pub trait Dialect: Send + Sync {
    const VENDOR: Vendor;
    /// Ends a launch's list of options.
    const LAUNCH_END: usize;

    fn version(&self) -> (u32, u32);
    fn missing_calls(&self) -> Vec<&'static str>;
    /// Names a failure, and clears whatever record of it the program could stumble on.
    fn take_error(&self, code: c_int) -> String;
    fn lacks_hardware(&self, code: c_int) -> bool;
    fn attribute_number(&self, attribute: Attribute) -> Option<c_int>;
    fn loads_lazily(&self) -> bool;
    fn import_flags(&self) -> c_uint;
    fn retain(&self, ordinal: u32) -> Result<Context>;
    unsafe fn release(&self, context: Context);
    fn current(&self) -> Option<Context>;
    fn within<T>(&self, context: Context, work: impl FnOnce() -> Result<T>) -> Result<T>;
    fn set_peer_access(&self, peer: Context, on: bool) -> Status;
    /// `None` where any pinned memory will do as a signal.
    fn allocate_signal(&self) -> Option<Result<usize>>;
    fn allocation(&self, address: usize) -> Option<Allocation>;
    fn finish_blocking_copies(&self) -> Result<()>;
    /// The bytes that the driver loads as a module.
    fn image(&self, program: &Program) -> Result<Vec<u8>>;
    unsafe fn copy(&self, stream: usize, to: usize, from: usize, len: usize) -> Status;
    unsafe fn copy_rows(&self, stream: usize, rows: Rows) -> Status;
    unsafe fn wait_for_value(&self, stream: usize, address: usize, value: u32) -> Status;

    /// Only where the GPU does it without a kernel.
    unsafe fn write_value(&self, _stream: usize, _address: usize, _value: u32) -> Status {
        Status { call: "stream writes", code: None }
    }

    /// Whether an address is on the host, where that can be told for less than the cost of `allocation`.
    fn glance(&self, _address: usize) -> Option<bool> {
        None
    }

    /// The id of the allocation at an address, where it has one that is never reused and is cheap to ask for.
    fn unique_id(&self, _address: usize) -> Option<u64> {
        None
    }

    fn check(&self, Status { call, code }: Status) -> Result<()> {
        match code {
            Some(0) => Ok(()),
            Some(code) => Err(Error::Call { call, code, name: self.take_error(code) }),
            None => Err(Error::Missing(call)),
        }
    }
}

pub struct Backend<D> {
    calls: Shared,
    dialect: D,
}

/// Makes a shared call, in a context if one is given, and checks its status.
macro_rules! run {
    ($self:ident.$call:ident($($argument:expr),*)) => {
        // SAFETY: outputs point at live locals; the rest is the contract of the `Driver` method that uses this.
        $self.dialect.check(unsafe { call!($self.calls.$call $(, $argument)*) })
    };
    ($context:expr => $self:ident.$call:ident($($argument:expr),*)) => {
        $self.dialect.within($context, || run!($self.$call($($argument),*)))
    };
}

/// The same for a call whose first parameter receives its result.
macro_rules! get {
    ($($context:expr =>)? ; $self:ident.$call:ident($($argument:expr),*)) => {{
        let mut result = bytemuck::Zeroable::zeroed();
        run!($($context =>)? $self.$call(&raw mut result $(, $argument)*)).map(|()| result)
    }};
}

impl<D: Dialect> Backend<D> {
    pub fn new(library: &'static Library, dialect: D) -> Self {
        Self { calls: Shared::bind(library, D::VENDOR as usize), dialect }
    }

    fn text(
        &self,
        of: &Call<unsafe extern "C" fn(*mut c_char, c_int, c_int) -> c_int>,
        ordinal: u32,
    ) -> Result<String> {
        let mut text = [0u8; 256];
        // SAFETY: the driver writes no more than the length given, which leaves a final zero.
        self.dialect.check(unsafe { call!(of, text.as_mut_ptr().cast(), 255, ordinal as c_int) })?;
        Ok(CStr::from_bytes_until_nul(&text).unwrap_or_default().to_string_lossy().into_owned())
    }

    /// Polls a stream or an event. This runs in every wait, so "not yet" must not cost an [`Error`].
    fn query(&self, with: &Call<unsafe extern "C" fn(usize) -> c_int>, context: Context, raw: usize) -> Result<bool> {
        // SAFETY: the handle came from this driver.
        self.dialect.within(context, || match unsafe { call!(with, raw) } {
            Status { code: Some(code::NOT_READY), .. } => Ok(false),
            status => self.dialect.check(status).map(|()| true),
        })
    }
}

impl<D: Dialect> Driver for Backend<D> {
    fn vendor(&self) -> Vendor {
        D::VENDOR
    }

    fn version(&self) -> (u32, u32) {
        self.dialect.version()
    }

    fn missing_calls(&self) -> Vec<&'static str> {
        [self.calls.missing(), self.dialect.missing_calls()].concat()
    }

    fn start(&self) -> Result<()> {
        match run!(self.start(0)) {
            Err(Error::Call { code, .. }) if self.dialect.lacks_hardware(code) => Ok(()),
            result => result,
        }
    }

    fn device_count(&self) -> u32 {
        get!(; self.device_count()).map_or(0, |count: c_int| count as u32)
    }

    fn name(&self, ordinal: u32) -> Result<String> {
        self.text(&self.calls.name, ordinal)
    }

    fn uuid(&self, ordinal: u32) -> Result<[u8; 16]> {
        match get!(; self.uuid(ordinal as c_int)) {
            // AMD cards with no serial number all report "XX"; their place on the bus tells them apart.
            Ok([b'X', b'X', 0, ..] | [0, 0, 0, 0, 0, 0, 0, 0, ..]) | Err(Error::Missing(_)) => {
                let mut uuid = [0; 16];
                uuid.iter_mut().zip(self.pci_bus_id(ordinal)?.bytes()).for_each(|(to, from)| *to = from);
                Ok(uuid)
            }
            result => result,
        }
    }

    fn pci_bus_id(&self, ordinal: u32) -> Result<String> {
        Ok(self.text(&self.calls.pci_bus_id, ordinal)?.to_lowercase())
    }

    fn total_memory(&self, ordinal: u32) -> Result<usize> {
        get!(; self.total_memory(ordinal as c_int))
    }

    fn attribute(&self, ordinal: u32, attribute: Attribute) -> Option<i32> {
        let number = self.dialect.attribute_number(attribute)?;
        get!(; self.attribute(number, ordinal as c_int)).ok()
    }

    fn can_access_peer(&self, ordinal: u32, peer: u32) -> Result<bool> {
        get!(; self.can_access_peer(ordinal as c_int, peer as c_int)).map(|can: c_int| can != 0)
    }

    fn retain(&self, ordinal: u32) -> Result<Context> {
        self.dialect.retain(ordinal)
    }

    unsafe fn release(&self, context: Context) {
        // SAFETY: the caller's contract.
        unsafe { self.dialect.release(context) }
    }

    fn current(&self) -> Option<Context> {
        self.dialect.current()
    }

    fn enable_peer(&self, context: Context, peer: Context) -> Result<bool> {
        match self.dialect.within(context, || self.dialect.check(self.dialect.set_peer_access(peer, true))) {
            Err(error) if error.code() == Some(code::PEER_ALREADY_ENABLED) => Ok(false),
            result => result.map(|()| true),
        }
    }

    unsafe fn disable_peer(&self, context: Context, peer: Context) -> Result<()> {
        self.dialect.within(context, || self.dialect.check(self.dialect.set_peer_access(peer, false)))
    }

    fn free_memory(&self, context: Context) -> Result<usize> {
        let mut total = 0;
        get!(context =>; self.memory_info(&raw mut total))
    }

    fn allocation(&self, address: usize) -> Option<Allocation> {
        self.dialect.allocation(address)
    }

    fn is_on_host(&self, address: usize) -> bool {
        let is_pinned = |allocation: Allocation| allocation.kind == MemoryKind::Pinned;
        self.dialect.glance(address).unwrap_or_else(|| self.allocation(address).is_none_or(is_pinned))
    }

    fn still_has(&self, allocation: &Allocation) -> bool {
        let identity = |allocation: Allocation| (allocation.kind, allocation.id, allocation.size);
        match self.dialect.unique_id(allocation.base) {
            Some(id) => id == allocation.id,
            None => self.allocation(allocation.base).map(identity) == Some(identity(*allocation)),
        }
    }

    fn allocate(&self, context: Context, len: usize) -> Result<usize> {
        get!(context =>; self.allocate(len))
    }

    unsafe fn free(&self, context: Context, address: usize) -> Result<()> {
        run!(context => self.free(address))
    }

    fn allocate_host(&self, context: Context, len: usize) -> Result<usize> {
        get!(context =>; self.allocate_host(len, PORTABLE_AND_MAPPED))
    }

    unsafe fn free_host(&self, context: Context, address: usize) -> Result<()> {
        run!(context => self.free_host(address))
    }

    unsafe fn register(&self, context: Context, address: usize, len: usize) -> Result<()> {
        run!(context => self.register(address, len, PORTABLE_AND_MAPPED))
    }

    unsafe fn unregister(&self, context: Context, address: usize) -> Result<()> {
        run!(context => self.unregister(address))
    }

    fn mapped_address(&self, context: Context, host: usize) -> Result<usize> {
        get!(context =>; self.mapped_address(host, 0))
    }

    fn finish_blocking_copies(&self, context: Context) -> Result<()> {
        self.dialect.within(context, || self.dialect.finish_blocking_copies())
    }

    fn finish_blocking_copies_at(&self, context: Context, address: usize) -> Result<()> {
        run!(context => self.set_pointer_attribute(&1, SYNC_MEMOPS, address))
    }

    fn export(&self, context: Context, base: usize) -> Result<IpcHandle> {
        get!(context =>; self.export(base))
    }

    fn import(&self, context: Context, handle: &IpcHandle) -> Result<usize> {
        get!(context =>; self.import(*handle, self.dialect.import_flags()))
    }

    unsafe fn close_import(&self, context: Context, address: usize) -> Result<()> {
        run!(context => self.close_import(address))
    }

    fn create_stream(&self, context: Context) -> Result<Stream> {
        let (mut lowest, mut highest) = (0, 0);
        run!(context => self.priorities(&raw mut lowest, &raw mut highest))?;
        get!(context =>; self.create_stream(NON_BLOCKING, highest)).map(|raw| Stream { context, raw })
    }

    unsafe fn destroy_stream(&self, stream: Stream) -> Result<()> {
        run!(stream.context => self.destroy_stream(stream.raw))
    }

    fn is_blocking(&self, stream: Stream) -> Result<bool> {
        let mut flags = 0;
        // The handles up to 2 name default streams.
        if stream.raw > 2 {
            run!(stream.context => self.stream_flags(stream.raw, &raw mut flags))?;
        }
        Ok(flags & NON_BLOCKING == 0)
    }

    fn stream_done(&self, stream: Stream) -> Result<bool> {
        self.query(&self.calls.query_stream, stream.context, stream.raw)
    }

    fn synchronize(&self, stream: Stream) -> Result<()> {
        run!(stream.context => self.synchronize(stream.raw))
    }

    fn wait_for_event(&self, stream: Stream, event: Event) -> Result<()> {
        run!(stream.context => self.wait_for_event(stream.raw, event.raw, 0))
    }

    fn create_signal(&self, context: Context) -> Result<usize> {
        self.dialect
            .within(context, || self.dialect.allocate_signal().unwrap_or_else(|| self.allocate_host(context, 8)))
    }

    unsafe fn destroy_signal(&self, context: Context, address: usize) -> Result<()> {
        // SAFETY: the caller's contract, and this undoes what `create_signal` did.
        unsafe {
            if D::VENDOR == Vendor::Rocm { self.free(context, address) } else { self.free_host(context, address) }
        }
    }

    unsafe fn wait_for_value(&self, stream: Stream, address: usize, value: u32) -> Result<()> {
        // SAFETY: the caller's contract.
        let wait = || self.dialect.check(unsafe { self.dialect.wait_for_value(stream.raw, address, value) });
        self.dialect.within(stream.context, wait)
    }

    unsafe fn write_value(&self, stream: Stream, address: usize, value: u32) -> Result<()> {
        // SAFETY: the caller's contract.
        let write = || self.dialect.check(unsafe { self.dialect.write_value(stream.raw, address, value) });
        self.dialect.within(stream.context, write)
    }

    fn create_event(&self, context: Context, timed: bool) -> Result<Event> {
        get!(context =>; self.create_event(if timed { 0 } else { DISABLE_TIMING })).map(|raw| Event { context, raw })
    }

    unsafe fn destroy_event(&self, event: Event) -> Result<()> {
        run!(event.context => self.destroy_event(event.raw))
    }

    fn record(&self, event: Event, stream: Stream) -> Result<()> {
        run!(stream.context => self.record(event.raw, stream.raw))
    }

    fn event_done(&self, event: Event) -> Result<bool> {
        self.query(&self.calls.query_event, event.context, event.raw)
    }

    fn elapsed(&self, start: Event, end: Event) -> Result<Duration> {
        let milliseconds: f32 = get!(start.context =>; self.elapsed(start.raw, end.raw))?;
        Ok(Duration::try_from_secs_f64(f64::from(milliseconds) / 1e3).unwrap_or_default())
    }

    unsafe fn copy(&self, stream: Stream, to: usize, from: usize, len: usize) -> Result<()> {
        // SAFETY: the caller's contract.
        let copy = || self.dialect.check(unsafe { self.dialect.copy(stream.raw, to, from, len) });
        self.dialect.within(stream.context, copy)
    }

    unsafe fn copy_rows(&self, stream: Stream, rows: Rows) -> Result<()> {
        // SAFETY: the caller's contract.
        let copy = || self.dialect.check(unsafe { self.dialect.copy_rows(stream.raw, rows) });
        self.dialect.within(stream.context, copy)
    }

    fn loads_lazily(&self) -> bool {
        self.dialect.loads_lazily()
    }

    fn load(&self, context: Context, program: &Program) -> Result<Module> {
        let image = self.dialect.within(context, || self.dialect.image(program))?;
        // HIP may read the image again when it first runs a kernel, so the few that are loaded are kept.
        let image = if D::VENDOR == Vendor::Rocm { &*image.leak() } else { &image };
        get!(context =>; self.load(image.as_ptr())).map(|raw| Module { context, raw })
    }

    unsafe fn unload(&self, module: Module) -> Result<()> {
        run!(module.context => self.unload(module.raw))
    }

    fn function(&self, Module { context, raw }: Module, name: &CStr) -> Result<Function> {
        get!(context =>; self.function(raw, name.as_ptr())).map(|raw| Function { context, raw })
    }

    unsafe fn launch(&self, stream: Stream, function: Function, grid: Grid, arguments: &[u8]) -> Result<()> {
        let (Grid { blocks: [x, y], threads }, size) = (grid, arguments.len());
        let options =
            [LAUNCH_BUFFER, arguments.as_ptr() as usize, LAUNCH_BUFFER_SIZE, &raw const size as usize, D::LAUNCH_END];
        run!(function.context => self.launch(function.raw, x, y, 1, threads, 1, 1, 0, stream.raw, null_mut(), options.as_ptr()))
    }
}

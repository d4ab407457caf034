//! The [`Driver`] that both vendors share, and the [`Dialect`] in which each says what it does differently.

use std::ffi::{CStr, c_char, c_int, c_uint};
use std::ptr::null_mut;
use std::time::Duration;

use libloading::os::unix::Library;

use super::calls::{Call, Common, Status, call};
use super::interface::PARTITION_BIT;
use super::{
    Allocation, Attribute, Context, Driver, Event, Function, Grid, IpcHandle, MemoryKind, Module, Program, Rows,
    Stream, Vendor,
};
use crate::error::code;
use crate::{Error, Result};

pub const PORTABLE_AND_MAPPED: c_uint = 1 | 2;
pub const NON_BLOCKING: c_uint = 1;
pub const DISABLE_TIMING: c_uint = 2;
pub const RELAXED_CAPTURE: c_int = 2;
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
    fn import_flags(&self) -> c_uint;
    fn retain(&self, ordinal: u32) -> Result<Context>;
    unsafe fn release(&self, context: Context);
    fn current(&self) -> Option<Context>;
    fn within<T>(&self, context: Context, work: impl FnOnce() -> Result<T>) -> Result<T>;
    fn set_peer_access(&self, peer: Context, on: bool) -> Status;
    /// `None` where any device memory is coherent.
    fn allocate_coherent(&self, len: usize) -> Option<Result<usize>>;
    fn allocation(&self, address: usize) -> Option<Allocation>;
    /// The bytes that the driver loads as a module.
    fn image(&self, program: &Program) -> Result<Vec<u8>>;
    unsafe fn copy(&self, stream: usize, to: usize, from: usize, len: usize) -> Status;
    unsafe fn copy_rows(&self, stream: usize, rows: Rows) -> Status;
    unsafe fn wait_for_value(&self, stream: usize, address: usize, value: u32) -> Status;

    fn finish_blocking_copies(&self) -> Result<bool> {
        Err(Error::Missing("setting for all blocking copies"))
    }

    /// Whether an address is on the host, where that can be told for less than the cost of `allocation`.
    fn is_on_host_cheaply(&self, _address: usize) -> Option<bool> {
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
    calls: Common,
    dialect: D,
}

/// Makes a shared call, in a context if one is given, and checks its status.
macro_rules! run {
    ($self:ident.$call:ident($($argument:expr),*)) => {
        // SAFETY: outputs point at live locals; the rest is the contract of the `Driver` method that uses this.
        $self.dialect.check(unsafe { call!($self.calls.$call $(, $argument)*) })
    };
    ($context:expr => $self:ident.$call:ident($($argument:expr),*)) => {
        $self.within($context, || run!($self.$call($($argument),*)))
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
        Self { calls: Common::bind(library, D::VENDOR as usize), dialect }
    }

    /// Runs `work` in a context, and in the relaxed capture mode. In any other, our calls would fail while a thread of
    /// the program captures a graph, and would invalidate the capture.
    #[inline]
    fn within<T>(&self, context: Context, work: impl FnOnce() -> Result<T>) -> Result<T> {
        let mut mode = RELAXED_CAPTURE;
        // SAFETY: the argument is a live local.
        let mut exchange = || unsafe { call!(self.calls.exchange_capture_mode, &raw mut mode) }.code == Some(0);
        let is_exchanged = exchange();
        let result = self.dialect.within(context, work);
        if is_exchanged {
            exchange();
        }
        result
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
        self.within(context, || self.query_here(with, raw))
    }

    fn query_here(&self, with: &Call<unsafe extern "C" fn(usize) -> c_int>, raw: usize) -> Result<bool> {
        // SAFETY: the handle came from this driver.
        match unsafe { call!(with, raw) } {
            Status { code: Some(code::NOT_READY), .. } => Ok(false),
            status => self.dialect.check(status).map(|()| true),
        }
    }

    fn captures_blocking_stream_here(&self) -> bool {
        run!(self.capture_status(0, &mut 0)).is_err_and(|error| error.code() == Some(code::CAPTURE_IMPLICIT))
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
            // The partitions of one card may share a UUID. Their number is the function in their bus id.
            Ok(mut uuid) if D::VENDOR == Vendor::Rocm => {
                let bus_id = self.pci_bus_id(ordinal).unwrap_or_default();
                let partition: u8 = bus_id.rsplit_once('.').and_then(|(_, it)| it.parse().ok()).unwrap_or(0);
                (0..3).filter(|bit| partition >> bit & 1 == 1).for_each(|bit| uuid[bit] |= PARTITION_BIT);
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
        // SAFETY: the caller gives up a context that `retain` gave it.
        unsafe { self.dialect.release(context) }
    }

    fn current(&self) -> Option<Context> {
        self.dialect.current()
    }

    fn enable_peer(&self, context: Context, peer: Context) -> Result<bool> {
        match self.within(context, || self.dialect.check(self.dialect.set_peer_access(peer, true))) {
            Err(error) if error.code() == Some(code::PEER_ALREADY_ENABLED) => Ok(false),
            result => result.map(|()| true),
        }
    }

    unsafe fn disable_peer(&self, context: Context, peer: Context) -> Result<()> {
        self.within(context, || self.dialect.check(self.dialect.set_peer_access(peer, false)))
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
        self.dialect.is_on_host_cheaply(address).unwrap_or_else(|| self.allocation(address).is_none_or(is_pinned))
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

    fn allocate_coherent(&self, context: Context, len: usize) -> Result<usize> {
        self.within(context, || self.dialect.allocate_coherent(len).unwrap_or_else(|| self.allocate(context, len)))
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

    fn finish_blocking_copies(&self, context: Context) -> Result<bool> {
        self.within(context, || self.dialect.finish_blocking_copies())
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

    fn create_blocking_stream(&self, context: Context) -> Result<Stream> {
        get!(context =>; self.create_stream(0, 0)).map(|raw| Stream { context, raw })
    }

    unsafe fn destroy_stream(&self, stream: Stream) -> Result<()> {
        run!(stream.context => self.destroy_stream(stream.raw))
    }

    fn captures_blocking_stream(&self, context: Context) -> bool {
        self.dialect.within(context, || Ok(self.captures_blocking_stream_here())) == Ok(true)
    }

    fn default_stream_is_idle(&self, context: Context) -> Result<bool> {
        let (query, raw) = (&self.calls.query_stream, Stream::default_of(context).raw);
        self.within(context, || Ok(!self.captures_blocking_stream_here() && self.query_here(query, raw)?))
    }

    fn is_capturing(&self, stream: Stream) -> bool {
        let mut status = 0;
        // Every capture mode allows this call.
        self.dialect.within(stream.context, || run!(self.capture_status(stream.raw, &raw mut status))).is_ok()
            && status != 0
    }

    fn stream_done(&self, stream: Stream) -> Result<bool> {
        self.query(&self.calls.query_stream, stream.context, stream.raw)
    }

    fn synchronize(&self, stream: Stream) -> Result<()> {
        run!(stream.context => self.synchronize(stream.raw))
    }

    unsafe fn wait_for_value(&self, stream: Stream, address: usize, value: u32) -> Result<()> {
        // SAFETY: the caller keeps the word until the stream has passed the wait.
        let wait = || self.dialect.check(unsafe { self.dialect.wait_for_value(stream.raw, address, value) });
        self.within(stream.context, wait)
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
        // SAFETY: the caller keeps both ranges valid until the stream has passed the copy.
        let copy = || self.dialect.check(unsafe { self.dialect.copy(stream.raw, to, from, len) });
        self.within(stream.context, copy)
    }

    unsafe fn copy_rows(&self, stream: Stream, rows: Rows) -> Result<()> {
        // SAFETY: the caller keeps every row valid until the stream has passed the copy.
        let copy = || self.dialect.check(unsafe { self.dialect.copy_rows(stream.raw, rows) });
        self.within(stream.context, copy)
    }

    fn load(&self, context: Context, program: &Program) -> Result<Module> {
        let image = self.within(context, || self.dialect.image(program))?;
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

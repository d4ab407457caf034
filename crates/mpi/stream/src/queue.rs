//! Puts kernels in the stream, and keeps what they use until they have finished.

use std::any::Any;
use std::cell::RefCell;
use std::rc::Rc;
use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;
use std::thread::Thread;

use bytemuck::{Pod, Zeroable};
use rankwire_engine::{Buffer, Call, Engine, Error, ErrorClass, Place, Result};
use rankwire_gpu::{Kernel, ProgramStream};

use crate::abi::{GroupArguments, MAX_TRANSFERS, MessagesArguments, Transfer};
use crate::control::Word;
use crate::group::Group;
use crate::jobs::{Action, Job, Jobs};
use crate::lanes;
use crate::proxy::{Launches, Proxy};

const KEPT_LAYOUTS: usize = 32;

/// Memory of ours that kernels reach.
pub struct Block {
    pub address: usize,
    pub len: usize,
    _memory: Box<dyn Any>,
}

pub struct Queue {
    pub stream: Rc<ProgramStream>,
    pub proxy: Rc<Proxy>,
    thread: Thread,
    /// By the layout's id, the newest last.
    layouts: RefCell<Vec<(u64, Rc<Block>)>>,
    /// Calls run one after another, so all can stage their buffers in one block.
    staging: RefCell<Option<Rc<Block>>>,
}

impl Drop for Queue {
    fn drop(&mut self) {
        self.proxy.launches.has_graphs.store(false, SeqCst);
        self.proxy.launches.is_closed.store(true, SeqCst);
        self.thread.unpark();
    }
}

impl Queue {
    pub fn new(call: &Call, stream: Rc<ProgramStream>, jobs: Jobs) -> Result<Self> {
        let (proxy, thread) = Proxy::start(call, jobs, stream.status)?;
        stream.watch(Arc::<Launches>::downgrade(&proxy.launches));
        Ok(Self { stream, proxy, thread, layouts: RefCell::default(), staging: RefCell::default() })
    }

    pub fn jobs(&self) -> &Jobs {
        &self.proxy.jobs
    }

    pub fn group(&self) -> &Group {
        &self.proxy.jobs.group
    }

    /// Jobs of a graph stay until the communicator is freed. Others go when the last launch so far has finished.
    pub fn retire(&self, job: u32, is_captured: bool) {
        if !is_captured {
            self.proxy.retiring.borrow_mut().push_back((self.proxy.launches.last.load(SeqCst), job));
        }
    }

    /// Fills in the group's part of the arguments. All else that they name is the program's or belongs to a job.
    pub fn launch<A: Pod>(
        &self,
        engine: &mut Engine,
        (kernel, blocks): (Kernel, u32),
        is_captured: bool,
        arguments: &mut A,
        group_of: fn(&mut A) -> &mut GroupArguments,
    ) -> Result<()> {
        let launches = &self.proxy.launches;
        let before = launches.last.load(SeqCst);
        let launch = if is_captured { 0 } else { before.wrapping_add(1).max(1) };
        if is_captured {
            launches.has_graphs.store(true, SeqCst)
        } else {
            launches.last.store(launch, SeqCst)
        }
        if self.proxy.busy.borrow().is_none() {
            self.proxy.busy.replace(Some(engine.waker()?));
            self.thread.unpark();
        }
        *group_of(arguments) = self.group().arguments;
        group_of(arguments).launch = launch;
        // SAFETY: the proxy keeps the group and the jobs until the launch has finished, and the program its buffers.
        let launched = unsafe { self.stream.launch(kernel, blocks, arguments) };
        launched.inspect_err(|_| launches.last.store(before, SeqCst))?;
        self.proxy.retire_finished();
        Ok(())
    }

    /// One kernel for at most [`MAX_TRANSFERS`] transfers, at least one.
    pub fn launch_transfers(&self, engine: &mut Engine, transfers: &[Transfer], is_captured: bool) -> Result<()> {
        let mut arguments = MessagesArguments { count: transfers.len() as u32, ..Zeroable::zeroed() };
        let fits = transfers.len() <= arguments.here.len();
        let mut elsewhere = if fits { Vec::new() } else { transfers.to_vec() };
        let copy = if fits { &mut arguments.here[..transfers.len()] } else { &mut elsewhere[..] };
        copy.copy_from_slice(transfers);
        arguments.lanes = lanes::link(copy, &mut arguments.first_in_lane);
        let simple_flags = |transfer: &Transfer| transfer.flags & !(Transfer::SENDS | Transfer::REPORTS_IF_SHORT);
        arguments.is_simple = transfers.iter().all(|transfer| simple_flags(transfer) == Transfer::AWAITED).into();
        if !fits {
            let block = self.pinned_copy(engine, bytemuck::cast_slice(&elsewhere))?;
            arguments.elsewhere = block.address as u64;
            self.jobs().get(transfers[0].job).kept.borrow_mut().push(block);
        }
        if transfers.iter().any(|transfer| transfer.is(Transfer::BY_PROXY)) {
            self.thread.unpark();
        }
        let blocks = 1 + u32::from(arguments.lanes) + lanes::channels(self.group(), transfers.iter());
        self.launch(engine, (Kernel::StreamMessages, blocks), is_captured, &mut arguments, |it| &mut it.group)
    }

    /// For any number of transfers that all go by the proxy. Those that are not `STARTED` start, and then the stream
    /// waits for those that are `AWAITED`.
    pub fn launch_by_proxy(&self, engine: &mut Engine, transfers: &[Transfer], is_captured: bool) -> Result<()> {
        let takes_turns = self.group().takes_turns;
        if !takes_turns && transfers.len() <= MAX_TRANSFERS {
            return self.launch_transfers(engine, transfers, is_captured);
        }
        let unstarted = transfers.iter().filter(|transfer| !transfer.is(Transfer::STARTED));
        let mut starts: Vec<_> =
            unstarted.map(|&transfer| Transfer { flags: transfer.flags & !Transfer::AWAITED, ..transfer }).collect();
        let awaited = transfers.iter().filter(|transfer| transfer.is(Transfer::AWAITED));
        let waits: Vec<_> =
            awaited.map(|&transfer| Transfer { flags: transfer.flags | Transfer::STARTED, ..transfer }).collect();
        // A kernel that waited for another process would hold up that process until its own turn was over.
        let wait_all = (takes_turns && !waits.is_empty()).then(|| {
            let job = self.jobs().add(Job::new(
                Action::WaitAll(waits.iter().map(|wait| wait.job).collect()),
                Buffer::EMPTY,
                false,
            ));
            starts.push(Transfer { job, flags: Transfer::BY_PROXY, ..Zeroable::zeroed() });
            job
        });
        starts.chunks(MAX_TRANSFERS).try_for_each(|part| self.launch_transfers(engine, part, is_captured))?;
        if let Some(wait_all) = wait_all {
            self.retire(wait_all, is_captured);
            // SAFETY: the control block stays pinned. Where streams cannot wait, the next kernel does.
            let _ = unsafe {
                self.stream.wait_for_word(self.group().arguments.own_control as usize + Word::AllComplete as usize)
            };
        }
        waits.chunks(MAX_TRANSFERS).try_for_each(|part| self.launch_transfers(engine, part, is_captured))
    }

    /// Adds the job, and describes the buffer that its kernel is to read or write. It moves no bytes of a host buffer.
    pub fn transfer(&self, engine: &mut Engine, job: Job, buffer: &Buffer, flags: u8) -> Result<Transfer> {
        let (span, layout) = (buffer.span(0), self.layout_of(engine, buffer)?);
        let (address, unit) = (span.address as u64, if buffer.is_on_host() { 0 } else { span.unit() as u8 });
        let layout_address = layout.as_ref().map_or(0, |block| block.address as u64);
        job.kept.borrow_mut().extend(layout.map(|block| block as Rc<dyn Any>));
        let job = self.jobs().add(job);
        Ok(Transfer {
            address,
            offset: span.offset,
            layout: layout_address,
            len: buffer.len(),
            job,
            unit,
            flags,
            allocation: Transfer::NONE,
            ..Zeroable::zeroed()
        })
    }

    /// Where kernels read the layout of a device buffer that has one.
    pub fn layout_of(&self, engine: &mut Engine, buffer: &Buffer) -> Result<Option<Rc<Block>>> {
        let Some(layout) = buffer.span(0).layout.filter(|_| !buffer.is_on_host()) else { return Ok(None) };
        let mut layouts = self.layouts.borrow_mut();
        if let Some((_, block)) = layouts.iter().find(|(id, _)| *id == layout.id()) {
            return Ok(Some(block.clone()));
        }
        if layouts.len() == KEPT_LAYOUTS {
            layouts.remove(0);
        }
        let block = self.pinned_copy(engine, layout.as_bytes())?;
        layouts.push((layout.id(), block.clone()));
        Ok(Some(block))
    }

    /// The block, and where it is for the host.
    fn pinned(&self, engine: &mut Engine, len: usize) -> Result<(Rc<Block>, usize)> {
        let memory = engine.gpus.pinned(self.stream.device, len)?;
        let (on_host, problem) =
            (memory.address(), || format!("cannot pin {len} bytes for a call in a stream: see `ulimit -l`"));
        let address = engine
            .gpus
            .mapped_address(self.stream.device, on_host)
            .ok_or_else(|| Error::new(ErrorClass::NoMem, problem()))?;
        Ok((Rc::new(Block { address, len, _memory: Box::new(memory) }), on_host))
    }

    fn pinned_copy(&self, engine: &mut Engine, bytes: &[u8]) -> Result<Rc<Block>> {
        let (block, on_host) = self.pinned(engine, bytes.len())?;
        // SAFETY: the block is new, and that long.
        unsafe { (on_host as *mut u8).copy_from_nonoverlapping(bytes.as_ptr(), bytes.len()) };
        Ok(block)
    }

    pub fn staging(&self, engine: &mut Engine, len: usize) -> Result<Rc<Block>> {
        if let Some(block) = self.staging.borrow().clone().filter(|block| block.len >= len) {
            return Ok(block);
        }
        self.staging.take();
        let block = match engine.gpus.scratch(self.stream.device, len) {
            Ok(memory) => Rc::new(Block { address: memory.address(), len, _memory: Box::new(memory) }),
            Err(_) => self.pinned(engine, len)?.0,
        };
        Ok(self.staging.borrow_mut().insert(block).clone())
    }

    pub fn check_place(&self, buffer: &Buffer) -> Result<()> {
        match buffer.place() {
            Place::Device(device) if device != self.stream.device => Err(Error::new(
                ErrorClass::Buffer,
                "the buffer is on another GPU than the stream: use a stream of its own GPU",
            )),
            _ => Ok(()),
        }
    }
}

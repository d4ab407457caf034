//! Has receivers on the same GPU map the allocations that long messages are sent from, so that those take one copy.
//!
//! A sender lists its allocations in its control block, and marks a word for each peer that should map one. That peer
//! puts the address there when it next enqueues a long message. The sender's kernel reads the word, and uses the rings
//! while it is not an address. So nobody waits, and a graph gains from a mapping that was made after its capture.

use std::any::Any;
use std::cell::{Cell, RefCell};
use std::collections::HashMap;
use std::rc::Rc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::SeqCst;

use rankwire_engine::Engine;
use rankwire_gpu::{AllocationKey, Export, Lease};

use crate::abi::{MAX_PEERS, Transfer};
use crate::control::{Control, Word};
use crate::queue::Queue;

const ROWS: usize = 32;
const EXPORT_WORDS: usize = size_of::<Export>() / 8;
/// A mapping can fail for a passing reason, but trying is slow.
const TRIES: u8 = 3;

/// A listed allocation. The jobs that name its row hold it.
struct Row {
    allocation: AllocationKey,
    /// Odd, and never used before.
    request: u64,
    last_used: Cell<u64>,
    tries: [Cell<u8>; MAX_PEERS],
}

#[derive(Default)]
pub struct Mappings {
    rows: RefCell<Vec<Rc<Row>>>,
    uses: Cell<u64>,
    /// The count of requests when they were last looked for.
    answered: Cell<u64>,
    /// By peer and row.
    leases: RefCell<HashMap<(usize, usize), Lease>>,
}

fn address(control: Control, row: usize, peer: usize) -> &'static AtomicU64 {
    control.element(Word::Addresses, row * MAX_PEERS + peer)
}

fn export_word(control: Control, row: usize, word: usize) -> &'static AtomicU64 {
    control.element(Word::Exports, row * EXPORT_WORDS + word)
}

impl Mappings {
    /// For each long message that kernels may match.
    pub fn prepare(&self, engine: &mut Engine, queue: &Queue, transfer: &mut Transfer, is_captured: bool) {
        let wanted = queue.group().control.get(Word::MappingsWanted);
        if self.answered.replace(wanted) != wanted {
            self.answer(engine, queue);
        }
        if transfer.is(Transfer::SENDS)
            && transfer.layout == 0
            && queue.group().on_same_gpu >> transfer.peer & 1 != 0
            && let Some(export) = engine.gpus.export(transfer.address as usize, 0..transfer.len as i64)
            && let Some(row) = self.list(queue, &export, transfer.peer.into(), is_captured)
        {
            (transfer.allocation, transfer.offset) = (row as u8, transfer.address - export.allocation().base);
            queue.jobs().get(transfer.job).kept.borrow_mut().push(self.rows.borrow()[row].clone() as Rc<dyn Any>);
        }
    }

    /// Gives the allocation's row. One that is sent from only once is not worth mapping.
    fn list(&self, queue: &Queue, export: &Export, peer: usize, is_captured: bool) -> Option<usize> {
        let (mut rows, control) = (self.rows.borrow_mut(), queue.group().control);
        self.uses.update(|uses| uses + 1);
        let known = rows.iter().position(|row| row.allocation == export.allocation());
        let free = || match rows.len() {
            ROWS => (0..ROWS).filter(|&it| Rc::strong_count(&rows[it]) == 1).min_by_key(|&it| rows[it].last_used.get()),
            next => Some(next),
        };
        let index = known.or_else(free)?;
        if known.is_none() {
            (0..MAX_PEERS).for_each(|peer| address(control, index, peer).store(0, SeqCst));
            let words: [u64; EXPORT_WORDS] = bytemuck::cast(*export);
            (0..EXPORT_WORDS).for_each(|word| export_word(control, index, word).store(words[word], SeqCst));
            let (request, (last_used, tries)) = (2 * self.uses.get() + 1, Default::default());
            let row = Rc::new(Row { allocation: export.allocation(), request, last_used, tries });
            if index == rows.len() { rows.push(row) } else { rows[index] = row }
        }
        let (row, word) = (&rows[index], address(control, index, peer));
        row.last_used.set(self.uses.get());
        if (known.is_some() || is_captured) && word.load(SeqCst) == 0 && row.tries[peer].get() < TRIES {
            row.tries[peer].update(|tries| tries + 1);
            word.store(row.request, SeqCst);
            queue.group().members[peer].1.word(Word::MappingsWanted).fetch_add(1, SeqCst);
        }
        Some(index)
    }

    #[cold]
    fn answer(&self, engine: &mut Engine, queue: &Queue) {
        let (group, me) = (queue.group(), queue.group().arguments.me as usize);
        for (peer, &(rank, theirs, _)) in group.members.iter().enumerate() {
            for row in 0..ROWS {
                let (word, owner) = (address(theirs, row, me), queue.jobs().context.remote().peer(rank));
                let request = word.load(SeqCst);
                if request % 2 == 0 {
                    continue;
                }
                let words: [u64; EXPORT_WORDS] =
                    std::array::from_fn(|word| export_word(theirs, row, word).load(SeqCst));
                // The row may have been given to another allocation meanwhile.
                if word.load(SeqCst) != request {
                    continue;
                }
                let lease = engine.gpus.lease(owner.0.into(), &bytemuck::cast(words), queue.stream.device);
                let base = lease.as_ref().map_or(0, |lease| lease.base as u64);
                if word.compare_exchange(request, base, SeqCst, SeqCst).is_ok() {
                    self.leases.borrow_mut().extend(lease.map(|lease| ((peer, row), lease)));
                }
            }
        }
    }
}

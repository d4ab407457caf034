//! The log in its memory file: a header, and then tables of 64-bit words.
//!
//! One thread writes at a time, under the global lock, so an addition is a plain load and store. Only `count`, `totals`,
//! `begin` and `is_measuring` may be called without that lock. Times are in the clock's ticks.

use std::io;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use rankwire_os::memory::SharedFile;
use rustix::time::ClockId;

use crate::clock::{nanoseconds, ticks};
use crate::record::{CallFigures, Event, PeerFigures, Record, What};

const NAME_WORDS: usize = 6;
const ADVICE_WORDS: usize = 512;
const SIZE_CLASSES: usize = 65;

#[repr(C)]
struct Header {
    rank: AtomicU64,
    /// The rows of the tables of calls, peers and events.
    rows: [AtomicU64; 3],
    /// The ticks, the monotonic clock and the real-time clock when the log was made.
    origin: [AtomicU64; 3],
    /// When measuring last began, or 0 while it is paused; and how long it had gone on before.
    since: AtomicU64,
    measured: AtomicU64,
    /// The call in progress, from 1, and when it began. A rank that is killed leaves these set.
    current: AtomicU64,
    current_since: AtomicU64,
    /// Including those that did not fit.
    events: AtomicU64,
    sizes: [AtomicU64; SIZE_CLASSES],
    advice: [AtomicU64; ADVICE_WORDS],
}

#[repr(C)]
struct CallRow {
    /// The count, the time, the waiting and the bytes.
    sums: [AtomicU64; 4],
    name: [AtomicU64; NAME_WORDS],
}

/// The messages and the bytes.
type PeerRow = [AtomicU64; 2];
type EventRow = [AtomicU64; 4];

/// Its file stays mapped until the process ends.
pub struct Log {
    header: &'static Header,
    calls: &'static [CallRow],
    peers: &'static [PeerRow],
    events: &'static [EventRow],
}

#[inline(always)]
fn add(word: &AtomicU64, amount: u64) {
    word.store(word.load(Relaxed).wrapping_add(amount), Relaxed);
}

/// As much as fits.
fn store_text(words: &[AtomicU64], text: &str) {
    let mut bytes = text.bytes();
    words.iter().for_each(|word| word.store(u64::from_le_bytes([(); 8].map(|()| bytes.next().unwrap_or(0))), Relaxed));
}

fn load_text(words: &[AtomicU64]) -> String {
    let bytes = words.iter().flat_map(|word| word.load(Relaxed).to_le_bytes()).take_while(|byte| *byte != 0);
    String::from_utf8_lossy(&Vec::from_iter(bytes)).into()
}

/// Where each table starts, and where the last ends.
fn offsets([calls, peers, events]: [u32; 3]) -> [usize; 4] {
    let peers_at = size_of::<Header>() + calls as usize * size_of::<CallRow>();
    let events_at = peers_at + peers as usize * size_of::<PeerRow>();
    [size_of::<Header>(), peers_at, events_at, events_at + events as usize * size_of::<EventRow>()]
}

impl Log {
    pub const BYTES_PER_EVENT: u64 = size_of::<EventRow>() as u64;

    /// Makes a log in an empty file, and starts measuring. With room for no events there is no trace.
    pub fn create(file: &SharedFile, rank: u32, ranks: u32, names: &[&str], events: u32) -> io::Result<Self> {
        let rows = [names.len() as u32, ranks, events];
        file.resize(offsets(rows)[3] as u64)?;
        let log = Self::map(file, rows)?;
        log.header.rank.store(rank.into(), Relaxed);
        log.calls.iter().zip(names).for_each(|(row, name)| store_text(&row.name, name));
        let origin = [ticks(), nanoseconds(ClockId::Monotonic), nanoseconds(ClockId::Realtime)];
        log.header.origin.iter().zip(origin).for_each(|(word, time)| word.store(time, Relaxed));
        log.header.rows.iter().zip(rows).for_each(|(word, count)| word.store(count.into(), Relaxed));
        log.resume();
        Ok(log)
    }

    /// The log that a process of this host has made.
    pub fn open(file: &SharedFile) -> io::Result<Self> {
        let rows = Self::map(file, [0; 3])?.header.rows.each_ref().map(|count| count.load(Relaxed) as u32);
        if rows[0] == 0 { Err(io::ErrorKind::InvalidData.into()) } else { Self::map(file, rows) }
    }

    fn map(file: &SharedFile, rows: [u32; 3]) -> io::Result<Self> {
        let [calls, peers, events, end] = offsets(rows);
        if file.size()? < end as u64 {
            return Err(io::ErrorKind::UnexpectedEof.into());
        }
        let start = Box::leak(Box::new(file.map(0, end)?)).start();
        // SAFETY: each part lies in the mapping, which is never removed, is aligned, and consists only of atomics.
        unsafe {
            Ok(Self {
                header: &*start.cast(),
                calls: std::slice::from_raw_parts(start.add(calls).cast(), rows[0] as usize),
                peers: std::slice::from_raw_parts(start.add(peers).cast(), rows[1] as usize),
                events: std::slice::from_raw_parts(start.add(events).cast(), rows[2] as usize),
            })
        }
    }

    #[inline]
    pub fn is_measuring(&self) -> bool {
        self.header.since.load(Relaxed) != 0
    }

    #[inline]
    pub fn is_tracing(&self) -> bool {
        !self.events.is_empty()
    }

    pub fn pause(&self) {
        if let since @ 1.. = self.header.since.swap(0, Relaxed) {
            add(&self.header.measured, ticks().saturating_sub(since));
        }
    }

    pub fn resume(&self) {
        _ = self.header.since.compare_exchange(0, ticks(), Relaxed, Relaxed);
    }

    /// Forgets all that has been measured, and pauses.
    pub fn clear(&self) {
        let Header { since, measured, events, sizes, .. } = self.header;
        let rows = self.calls.iter().flat_map(|row| &row.sums).chain(self.peers.iter().flatten());
        rows.chain(sizes).chain([since, measured, events]).for_each(|word| word.store(0, Relaxed));
    }

    /// For a call that is not timed.
    pub fn count(&self, call: usize) {
        self.calls[call].sums[0].fetch_add(1, Relaxed);
    }

    /// The count and the time so far.
    #[inline(always)]
    pub(crate) fn totals(&self, call: usize) -> (u64, u64) {
        let [count, time, ..] = &self.calls[call].sums;
        (count.load(Relaxed), time.load(Relaxed))
    }

    /// `now` is 0 if it is not known.
    #[inline(always)]
    pub(crate) fn begin(&self, call: usize, now: u64) {
        self.header.current.store(call as u64 + 1, Relaxed);
        self.header.current_since.store(now, Relaxed);
    }

    #[inline(always)]
    pub(crate) fn end(&self, call: usize, time: u64, waiting: u64, bytes: u64) {
        self.header.current.store(0, Relaxed);
        for (sum, more) in self.calls[call].sums.iter().zip([1, time, waiting, bytes]) {
            add(sum, more);
        }
    }

    #[cold]
    pub(crate) fn ticks_in(&self, time: Duration) -> u64 {
        (time.as_nanos() as f64 / self.nanoseconds_per_tick()) as u64
    }

    /// `to` is a rank of the job, unless the message is for another job.
    #[inline]
    pub fn add_message(&self, to: u32, bytes: u64) {
        add(&self.header.sizes[(u64::BITS - bytes.leading_zeros()) as usize], 1);
        if let Some([messages, total]) = self.peers.get(to as usize) {
            add(messages, 1);
            add(total, bytes);
        }
    }

    pub fn add_event(&self, Event { thread, begin, end, what }: Event) {
        let (kind, number, value) = match what {
            What::Call { index, bytes } => (0, index.into(), bytes),
            What::Send { to, tag } => (1, to, tag as u64),
            What::Receive { from, tag } => (2, from, tag as u64),
        };
        let words = [begin, end, kind << 48 | u64::from(thread) << 32 | u64::from(number), value];
        let row = self.events.get(self.header.events.load(Relaxed) as usize);
        row.into_iter().flatten().zip(words).for_each(|(word, value)| word.store(value, Relaxed));
        add(&self.header.events, 1);
    }

    /// One sentence a line.
    pub fn set_advice(&self, lines: &str) {
        store_text(&self.header.advice, lines);
    }

    fn nanoseconds_per_tick(&self) -> f64 {
        let [first_tick, first_time, _] = self.header.origin.each_ref().map(|word| word.load(Relaxed));
        nanoseconds(ClockId::Monotonic).saturating_sub(first_time) as f64
            / ticks().saturating_sub(first_tick).max(1) as f64
    }

    /// How long it has been measuring.
    pub fn measured(&self) -> Duration {
        let [since, before] = [&self.header.since, &self.header.measured].map(|word| word.load(Relaxed));
        let still = if since == 0 { 0 } else { ticks().saturating_sub(since) };
        Duration::from_nanos(((before + still) as f64 * self.nanoseconds_per_tick()) as u64)
    }

    /// The figures so far. A call in progress counts as waiting until now.
    pub fn record(&self) -> Record {
        let (header, now, scale) = (self.header, ticks(), self.nanoseconds_per_tick());
        let load = |word: &AtomicU64| word.load(Relaxed);
        let length = |ticks: u64| (ticks as f64 * scale) as u64;
        let moment = |ticks: u64| load(&header.origin[2]) + length(ticks.saturating_sub(load(&header.origin[0])));
        let unfinished = (load(&header.current) as usize).checked_sub(1).filter(|_| self.is_measuring());
        let began = Some(load(&header.current_since)).filter(|began| *began != 0).unwrap_or(now);
        let running = now.saturating_sub(began);

        let call = |(index, row): (usize, &CallRow)| {
            let ([count, time, waiting, bytes], more) =
                (row.sums.each_ref().map(load), u64::from(unfinished == Some(index)));
            let (time, waiting) = (length(time + more * running), length(waiting + more * running));
            CallFigures { name: load_text(&row.name), count: count + more, time, waiting, bytes }
        };
        let peer = |(row, rank): (&PeerRow, u32)| PeerFigures { rank, messages: load(&row[0]), bytes: load(&row[1]) };
        let event = |row: &EventRow| {
            let [begin, end, about, value] = row.each_ref().map(load);
            let what = match about >> 48 {
                0 => What::Call { index: about as u16, bytes: value },
                1 => What::Send { to: about as u32, tag: value as i32 },
                _ => What::Receive { from: about as u32, tag: value as i32 },
            };
            Event { thread: (about >> 32) as u16, begin: moment(begin), end: moment(end), what }
        };
        let last = unfinished.filter(|_| self.is_tracing()).map(|index| Event {
            thread: 0,
            begin: moment(began),
            end: moment(now),
            what: What::Call { index: index as u16, bytes: 0 },
        });
        Record {
            rank: load(&header.rank) as u32,
            host: rankwire_os::process::host_name(),
            measured: self.measured().as_nanos() as u64,
            calls: self.calls.iter().enumerate().map(call).collect(),
            peers: self.peers.iter().zip(0..).map(peer).filter(|peer| peer.messages != 0).collect(),
            sizes: header.sizes.iter().map(load).collect(),
            advice: load_text(&header.advice).lines().map(Into::into).collect(),
            events: self.events.iter().take(load(&header.events) as usize).map(event).chain(last).collect(),
            dropped_events: load(&header.events).saturating_sub(self.events.len() as u64),
        }
    }
}

//! The info keys that a file takes. A hint with a value that makes no sense is ignored, as the standard allows.

/// More than this for each aggregator gains nothing, and offsets in a window must fit 32 bits.
const MAX_WINDOW: u64 = 1 << 30;

/// A stripe is a multiple of this, as are the places where windows meet, so that two aggregators never share a page.
const SMALLEST_STRIPE: u64 = 64 << 10;

/// How a file is spread over servers. Zero stands for the default, or for what is unknown.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Striping {
    /// `striping_unit`: the bytes of a stripe.
    pub unit: u32,
    /// `striping_factor`: the number of servers.
    pub factor: u32,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Hints {
    /// `cb_buffer_size`: the bytes of the file that an aggregator serves in one round.
    pub(crate) window: u64,
    /// `cb_nodes`: how many ranks aggregate; 0 until opening has chosen.
    pub(crate) aggregators: u32,
    /// `collective_buffering`.
    pub(crate) aggregate: bool,
    /// `romio_ds_write`: whether writes may span holes. Only opening reads it.
    pub(crate) sieve_writes: Option<bool>,
    /// `file_perm`. Only opening reads it.
    pub(crate) permissions: u32,
    /// Only opening reads it, and then puts the file's own in its place.
    pub(crate) striping: Striping,
}

impl Default for Hints {
    fn default() -> Hints {
        Hints {
            window: 4 << 20,
            aggregators: 0,
            aggregate: true,
            sieve_writes: None,
            permissions: 0o666,
            striping: Striping::default(),
        }
    }
}

impl Hints {
    /// The hints that decide how a collective call goes, which must be the same on every rank.
    pub(crate) fn collective(&self) -> [u64; 3] {
        [self.window, self.aggregators.into(), self.aggregate.into()]
    }

    pub(crate) fn with_collective(self, [window, aggregators, aggregate]: [u64; 3], ranks: u32) -> Hints {
        Hints { window, aggregators: ranks.min(aggregators as u32), aggregate: aggregate != 0, ..self }
    }

    /// Windows meet on a multiple of this.
    pub(crate) fn window_unit(&self) -> u64 {
        u64::from(self.striping.unit).clamp(SMALLEST_STRIPE, MAX_WINDOW)
    }

    /// Where stripes are known it is whole ones, since two aggregators in a stripe would fight for its lock.
    pub(crate) fn widest_window(&self) -> u64 {
        let unit = self.window_unit();
        if self.striping.unit == 0 { self.window } else { (self.window - self.window % unit).max(unit) }
    }

    /// As keys and values.
    pub fn pairs(&self) -> Vec<(&'static str, String)> {
        let striping = [("striping_unit", self.striping.unit), ("striping_factor", self.striping.factor)];
        let known = striping.into_iter().filter(|&(_, value)| value != 0).map(|(key, value)| (key, value.to_string()));
        let sieving = self.sieve_writes.map_or("automatic", |on| if on { "enable" } else { "disable" });
        [
            ("collective_buffering", self.aggregate.to_string()),
            ("cb_nodes", self.aggregators.to_string()),
            ("cb_buffer_size", self.window.to_string()),
            ("romio_ds_write", sieving.into()),
            ("file_perm", format!("{:04o}", self.permissions)),
        ]
        .into_iter()
        .chain(known)
        .collect()
    }

    pub fn set(&mut self, key: &str, value: &str) {
        let value = value.trim();
        match (key, value.parse::<u64>()) {
            ("cb_buffer_size", Ok(bytes @ 1..)) => self.window = bytes.min(MAX_WINDOW),
            ("cb_nodes", Ok(ranks @ 1..)) => self.aggregators = ranks.try_into().unwrap_or(u32::MAX),
            ("striping_unit", Ok(bytes @ ..=MAX_WINDOW)) if bytes % SMALLEST_STRIPE == 0 => {
                self.striping.unit = bytes as u32
            }
            ("striping_factor", Ok(servers)) => self.striping.factor = servers.try_into().unwrap_or(u32::MAX),
            ("collective_buffering", _) => self.aggregate = value.parse().unwrap_or(self.aggregate),
            ("romio_ds_write", _) if value == "enable" || value == "disable" => {
                self.sieve_writes = Some(value == "enable");
            }
            ("file_perm", _) => {
                self.permissions = u32::from_str_radix(value, 8).map_or(self.permissions, |bits| bits & 0o7777);
            }
            _ => {}
        }
    }
}

//! The info keys that a file takes. A hint with a value that makes no sense is ignored, as the standard allows.

/// More than this for each aggregator gains nothing, and offsets in a window must fit 32 bits.
const MAX_WINDOW: u64 = 1 << 30;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Hints {
    /// `cb_buffer_size`: the bytes of the file that an aggregator serves in one round.
    pub(crate) window: u64,
    /// `cb_nodes`: how many ranks aggregate; 0 until opening has chosen.
    pub(crate) aggregators: u32,
    /// `collective_buffering`.
    pub(crate) aggregate: bool,
    /// `romio_ds_write`: whether writes lock their range, which lets them span holes. Only opening reads it.
    pub(crate) sieve_writes: Option<bool>,
    /// `file_perm`. Only opening reads it.
    pub(crate) permissions: u32,
}

impl Default for Hints {
    fn default() -> Hints {
        Hints { window: 4 << 20, aggregators: 0, aggregate: true, sieve_writes: None, permissions: 0o666 }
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

    /// As keys and values.
    pub fn pairs(&self) -> [(&'static str, String); 5] {
        let sieving = self.sieve_writes.map_or("automatic", |on| if on { "enable" } else { "disable" });
        [
            ("collective_buffering", self.aggregate.to_string()),
            ("cb_nodes", self.aggregators.to_string()),
            ("cb_buffer_size", self.window.to_string()),
            ("romio_ds_write", sieving.into()),
            ("file_perm", format!("{:04o}", self.permissions)),
        ]
    }

    pub fn set(&mut self, key: &str, value: &str) {
        let value = value.trim();
        match (key, value.parse::<u64>()) {
            ("cb_buffer_size", Ok(bytes @ 1..)) => self.window = bytes.min(MAX_WINDOW),
            ("cb_nodes", Ok(ranks @ 1..)) => self.aggregators = ranks.try_into().unwrap_or(u32::MAX),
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

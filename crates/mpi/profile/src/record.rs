//! A rank's figures as plain data. Times are in nanoseconds.

use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Record {
    pub rank: u32,
    pub host: String,
    /// How long it was measured: from the end of `MPI_Init`, and without what `MPI_Pcontrol` left out.
    pub measured: u64,
    /// For every function, whether it was called or not.
    pub calls: Vec<CallFigures>,
    pub peers: Vec<PeerFigures>,
    /// Point-to-point messages sent, by the number of bits in their size.
    pub sizes: Vec<u64>,
    pub advice: Vec<String>,
    pub events: Vec<Event>,
    /// How many more events there were than the trace had room for.
    pub dropped_events: u64,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct CallFigures {
    pub name: String,
    pub count: u64,
    pub time: u64,
    /// The part of that time in which nothing moved.
    pub waiting: u64,
    pub bytes: u64,
}

/// The point-to-point messages that were sent to one rank of the job.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct PeerFigures {
    pub rank: u32,
    pub messages: u64,
    pub bytes: u64,
}

/// In a record, its times are on the host's real-time clock.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Event {
    pub thread: u16,
    pub begin: u64,
    pub end: u64,
    pub what: What,
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub enum What {
    /// `index` is its place in `calls`.
    Call {
        index: u16,
        bytes: u64,
    },
    Send {
        to: u32,
        tag: i32,
    },
    /// It begins when the receive is posted, and ends with the call that completes it.
    Receive {
        from: u32,
        tag: i32,
    },
}

impl Record {
    pub fn encode(&self) -> Vec<u8> {
        postcard::to_stdvec(self).expect("a record is plain data")
    }

    /// Reads records that follow one another.
    pub fn decode_all(mut bytes: &[u8]) -> Option<Vec<Self>> {
        let mut records = Vec::new();
        while !bytes.is_empty() {
            let (record, rest) = postcard::take_from_bytes(bytes).ok()?;
            records.push(record);
            bytes = rest;
        }
        Some(records)
    }
}

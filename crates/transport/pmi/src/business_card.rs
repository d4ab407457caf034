//! What each rank publishes under another launcher. Rank 0's gives the job its id and its secret.

use crate::store::Store;
use crate::{Context, PmiError, Result};

pub const CARD_KEY: &str = "rankwire-card";

pub struct BusinessCard {
    pub id: u64,
    pub secret: u128,
    pub host: String,
}

impl BusinessCard {
    pub fn socket(&self) -> String {
        format!("rankwire-memory-{:016x}", self.id)
    }

    pub fn encode(&self) -> Vec<u8> {
        [&self.id.to_le_bytes()[..], &self.secret.to_le_bytes(), self.host.as_bytes()].concat()
    }

    pub fn of(store: &dyn Store, rank: u32) -> Result<Self> {
        let bytes = store.get(rank, CARD_KEY).context(&format!("rank {rank} does not seem to use Rankwire"))?;
        let card = bytes.split_first_chunk().and_then(|(id, rest)| {
            let (secret, host) = rest.split_first_chunk()?;
            let host = String::from_utf8_lossy(host).into_owned();
            Some(Self { id: u64::from_le_bytes(*id), secret: u128::from_le_bytes(*secret), host })
        });
        card.ok_or_else(|| PmiError(format!("rank {rank} uses another version of Rankwire")))
    }
}

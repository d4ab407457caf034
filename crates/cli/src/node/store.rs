//! What one round of MPI programs shares on this node: memory, a barrier, and values.
//!
//! Values that the node's own ranks put are answered here. Others are fetched from the head when first asked for, so
//! a node holds only what it uses.

use super::clients::{ClientId, Clients};
use crate::link::{Link, Round, ToHead};
use rankwire_os::memory::SharedFile;
use rankwire_pmi::protocol::Reply;
use std::collections::HashMap;

pub struct Store {
    round: Round,
    pub memory: SharedFile,
    values: HashMap<String, String>,
    unsent: Vec<(String, String)>,
    in_barrier: Vec<ClientId>,
    asking: HashMap<String, Vec<ClientId>>,
}

impl Store {
    pub fn new(round: Round) -> std::io::Result<Self> {
        let (values, unsent, in_barrier, asking) = Default::default();
        Ok(Self { round, memory: SharedFile::create("rankwire")?, values, unsent, in_barrier, asking })
    }

    pub fn put(&mut self, key: String, value: String) {
        self.unsent.push((key.clone(), value.clone()));
        self.values.insert(key, value);
    }

    pub fn get(&mut self, id: ClientId, key: String, clients: &Clients, link: &mut Link) {
        if let Some(value) = self.values.get(&key) {
            return clients.reply(id, &Reply::Get(Some(value)), None);
        }
        let asking = self.asking.entry(key.clone()).or_default();
        asking.push(id);
        if asking.len() == 1 {
            link.send(&ToHead::LookUp { round: self.round, key });
        }
    }

    /// Takes the head's answer to a look-up.
    pub fn found(&mut self, key: String, value: Option<String>, clients: &Clients) {
        for id in self.asking.remove(&key).unwrap_or_default() {
            clients.reply(id, &Reply::Get(value.as_deref()), None);
        }
        self.values.extend(value.map(|value| (key, value)));
    }

    /// Puts one of the node's `ranks` ranks in the barrier.
    pub fn arrive(&mut self, id: ClientId, ranks: usize, link: &mut Link) {
        self.in_barrier.push(id);
        if self.in_barrier.len() == ranks {
            link.send(&ToHead::Arrived { round: self.round, values: std::mem::take(&mut self.unsent) });
        }
    }

    pub fn release(&mut self, clients: &Clients) {
        self.in_barrier.drain(..).for_each(|id| clients.reply(id, &Reply::Barrier, None));
    }
}

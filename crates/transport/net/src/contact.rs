//! What a process tells others so that they can connect to it.

use rankwire_engine::WIRE_VERSION;

/// Under which a rank publishes its own.
pub const CONTACT_KEY: &str = "rankwire-ucx";
/// Changes with the layout or the meaning of a preamble or a contact.
const VERSION: u64 = 4;

pub struct Contact<'a> {
    pub has_rdma: bool,
    pub address: &'a [u8],
}

fn versions() -> [u8; 8] {
    (u64::from(WIRE_VERSION) << 16 | VERSION).to_le_bytes()
}

impl<'a> Contact<'a> {
    pub fn encode(&self) -> Vec<u8> {
        [&versions()[..], &[self.has_rdma.into()], self.address].concat()
    }

    /// `None` if it is from another version of Rankwire.
    pub fn decode(bytes: &'a [u8]) -> Option<Self> {
        let (has_rdma, address) = bytes.strip_prefix(&versions())?.split_first()?;
        Some(Self { has_rdma: *has_rdma != 0, address })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_contact_of_another_wire_version_is_refused() {
        let mut bytes = Contact { has_rdma: true, address: b"address" }.encode();
        assert!(Contact::decode(&bytes).is_some_and(|contact| contact.has_rdma && contact.address == b"address"));
        bytes[0] ^= 1;
        assert!(Contact::decode(&bytes).is_none());
    }
}

//! Empty messages between any two ranks of the job, with no communicator: the tag is all that they say.
//!
//! They travel on the bootstrap context. Meetings use its library lane with tags from 0 up, so a `Subject` has a negative
//! one there. Knocks have the user lane to themselves, so that one receive can take any.

use rankwire_engine::{Buffer, Channel, Engine, Pattern, Peer, Rank, RequestId, Result, Tag};
use rankwire_settings::GpuOrder;

#[derive(Clone, Copy)]
pub enum Subject {
    /// The sender is at the end of the runtime with this number.
    Finalizing(u32),
    /// The answers to a knock at the port with this number.
    Accepted(u32),
    Refused(u32),
}

impl Subject {
    fn tag(self) -> Tag {
        const SPAN: u32 = 1 << 29;
        let (range, number) = match self {
            Self::Finalizing(number) => (0, number),
            Self::Accepted(number) => (1, number),
            Self::Refused(number) => (2, number),
        };
        Tag(-1 - (range * SPAN + number % SPAN) as i32)
    }

    pub fn send(self, engine: &mut Engine, Peer(to): Peer) -> Result<()> {
        engine.send_copy(channel(engine).library(), Rank(to), self.tag(), &[])
    }

    /// Takes a note that has come, and returns its sender.
    pub fn take(self, engine: &mut Engine) -> Result<Option<Peer>> {
        let pattern = Pattern::new(None, Some(self.tag()));
        let Some(message) = engine.take_message(channel(engine).library(), pattern)? else { return Ok(None) };
        let sender = Peer(message.status().source.0);
        engine.receive_message(message, Buffer::EMPTY, 0, GpuOrder::None).map(|id| engine.release(id))?;
        Ok(Some(sender))
    }
}

pub fn knock(engine: &mut Engine, Peer(owner): Peer, port: u32) -> Result<()> {
    engine.send_copy(channel(engine).user(), Rank(owner), Tag(port as i32), &[])
}

/// The request's status has the caller as its source, and the port's number as its tag.
pub fn expect_knock(engine: &mut Engine) -> Result<RequestId> {
    engine.start_receive(channel(engine).user(), Pattern::ANY, Buffer::EMPTY)
}

fn channel(engine: &Engine) -> Channel {
    Channel::bootstrap(Rank(engine.me().0), engine.world())
}

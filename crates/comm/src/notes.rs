//! Empty messages between any two ranks of the job, with no communicator: the tag is all that they say.
//!
//! They travel on the bootstrap context with negative tags, which no meeting uses there.

use rankwire_engine::{Buffer, Channel, Engine, Pattern, Peer, Rank, Result, Tag};
use rankwire_settings::GpuOrder;

#[derive(Clone, Copy)]
pub enum Subject {
    Stall(u32),
    /// A caller wants the port with this number.
    Knock(u32),
}

impl Subject {
    fn tag(self) -> Tag {
        const SPAN: u32 = (1 << 30) - 1;
        Tag(-1
            - match self {
                Self::Stall(number) => number % SPAN,
                Self::Knock(number) => number % SPAN + SPAN,
            } as i32)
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

fn channel(engine: &Engine) -> Channel {
    Channel::bootstrap(Rank(engine.me().0), engine.world())
}

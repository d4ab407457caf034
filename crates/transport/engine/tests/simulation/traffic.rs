//! Random traffic, checked against the standard's ordering rules.

use crate::cluster::{Member, settle};
use crate::storage::{Storage, content};
use rankwire_engine::{ErrorClass, Mode, Pattern, Rank, RequestId, Tag};
use rankwire_gpu::Device;
use std::collections::{HashMap, VecDeque};

pub struct Plan<'a> {
    pub seed: u64,
    pub messages: u32,
    /// Lengths go up to two to this power.
    pub longest: u32,
    /// Each rank's GPU, for half of its buffers. Empty for none.
    pub devices: &'a [Device],
}

#[derive(Clone, Copy)]
struct Sent {
    number: u32,
    tag: Tag,
    len: usize,
}

/// Every receive is posted for a message that is known to be coming, so the run must end. With an exact source the
/// message that it gets is known in advance: the oldest from that rank that it takes and no earlier receive has.
pub fn run(members: &mut [Member], plan: &Plan) {
    let mut random = fastrand::Rng::with_seed(plan.seed);
    let ranks = members.len();
    let mut unsent: HashMap<(usize, usize), VecDeque<Sent>> = HashMap::new();
    let mut pairs = Vec::new();
    for number in 0..plan.messages {
        // Half of the traffic is on a few pairs, to fill their rings.
        let among = if random.bool() { ranks.min(2) } else { ranks };
        let (pair, bits) = ((random.usize(..among), random.usize(..among)), random.u32(..=plan.longest));
        let len = random.usize(..=1 << bits);
        unsent.entry(pair).or_default().push_back(Sent { number, tag: Tag(random.i32(0..3)), len });
        pairs.extend([(pair, true), (pair, false)]);
    }
    let mut unclaimed = unsent.clone();
    random.shuffle(&mut pairs);

    let mut sends: Vec<(usize, RequestId, Storage)> = Vec::new();
    let mut receives: Vec<(usize, RequestId, Storage, Rank, Sent, usize)> = Vec::new();
    for ((from, to), is_send) in pairs {
        let me = if is_send { from } else { to };
        let Member { engine, world } = &mut members[me];
        let (strided, device) = (random.u32(..4) == 0, plan.devices.get(me).copied().filter(|_| random.bool()));
        if is_send {
            let sent = unsent.get_mut(&(from, to)).unwrap().pop_front().unwrap();
            let mut storage = Storage::new(engine, &content(sent.number, sent.len), strided, device);
            let mode = if random.u32(..8) == 0 { Mode::Synchronous } else { Mode::Standard };
            let buffer = storage.buffer(engine);
            sends.push((
                me,
                engine.start_send(world.point_to_point(), Rank(to as u32), sent.tag, buffer, mode).unwrap(),
                storage,
            ));
        } else {
            let queue = unclaimed.get_mut(&(from, to)).unwrap();
            let tag = random.bool().then(|| queue[random.usize(..queue.len())].tag);
            let sent =
                queue.remove(queue.iter().position(|sent| tag.is_none_or(|tag| tag == sent.tag)).unwrap()).unwrap();
            let room = if random.u32(..10) == 0 { random.usize(..=sent.len) } else { sent.len + random.usize(..50) };
            let mut storage = Storage::new(engine, &vec![0; room], strided, device);
            let (buffer, source) = (storage.buffer(engine), Rank(from as u32));
            let id = engine.start_receive(world.point_to_point(), Pattern::new(Some(source), tag), buffer).unwrap();
            receives.push((me, id, storage, source, sent, room));
        }
        // Long stretches with no progress at all let the rings fill.
        for _ in 0..random.usize(..40).saturating_sub(36) * ranks.min(8) {
            members[random.usize(..ranks)].engine.progress();
        }
    }

    let deadline = std::time::Instant::now() + std::time::Duration::from_secs(120);
    while members.iter().any(|member| member.engine.requests.all_pending().next().is_some()) {
        assert!(
            !plan.devices.is_empty() && std::time::Instant::now() < deadline || settles(members),
            "seed {}",
            plan.seed
        );
        members.iter_mut().for_each(|member| _ = member.engine.progress());
    }
    for (me, id, _storage) in sends {
        members[me].engine.requests.finish(id).into_result().unwrap();
    }
    for (me, id, mut storage, source, sent, room) in receives {
        let (completion, len) = (members[me].engine.requests.finish(id), sent.len.min(room));
        let status = completion.status;
        assert_eq!((status.source, status.tag, status.len), (source, sent.tag, len as u64), "seed {}", plan.seed);
        assert_eq!(completion.error.map(|error| error.class()), (room < sent.len).then_some(ErrorClass::Truncate));
        let expected = [&content(sent.number, sent.len)[..len], &vec![0; room - len]].concat();
        assert!(storage.packed(&mut members[me].engine) == expected, "seed {}: message {}", plan.seed, sent.number);
    }
    settle(members);
    assert!(members.iter().all(|member| member.engine.unexpected_bytes() == 0
        && !member.engine.has_work_in_flight()
        && member.engine.peers_with_unsent_packets().is_empty()));
}

fn settles(members: &mut [Member]) -> bool {
    settle(members);
    members.iter().all(|member| member.engine.requests.all_pending().next().is_none())
}

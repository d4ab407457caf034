//! Seeded simulations: many ranks stepped in one thread, in random order, with full rings and a slow network.
#![allow(unsafe_code)]

mod cluster;
mod storage;
mod traffic;

use cluster::{Member, cluster, settle};
use rankwire_engine::{Buffer, Mode, Path, Pattern, Rank, RequestId, Tag};
use rankwire_mock_gpu::MockGpu;
use rankwire_settings::{Bytes, Choice, GpuOrder, Settings};
use storage::Storage;
use traffic::Plan;

fn bytes_by(members: &[Member], path: Path) -> u64 {
    members.iter().flat_map(|member| member.engine.transport.traffic()).map(|(_, traffic)| traffic.bytes(path)).sum()
}

#[test]
fn messages_match_in_order_from_1_to_64_ranks() {
    for ranks in 1..=64 {
        let seed = u64::from(ranks);
        let per_node = [ranks, 3, ranks, 1][ranks as usize % 4];
        let mut members = cluster(ranks, per_node, seed, &Settings::default());
        traffic::run(&mut members, &Plan { seed, messages: 150, longest: 16, devices: &[] });
    }
}

#[test]
fn messages_match_in_order_at_1024_ranks() {
    let mut members = cluster(1024, 256, 1, &Settings::default());
    traffic::run(&mut members, &Plan { seed: 1, messages: 3000, longest: 16, devices: &[] });
}

#[test]
fn floods_of_short_messages_fill_the_rings_and_run_out_of_credit() {
    let settings = Settings { unmatched_limit: Bytes(8 << 10), ..Settings::default() };
    for seed in 0..4 {
        let mut members = cluster(3, 2, seed, &settings);
        traffic::run(&mut members, &Plan { seed, messages: 3000, longest: 11, devices: &[] });
    }
}

#[test]
fn long_messages_are_streamed_intact() {
    for (seed, ranks) in (0..).zip([2, 2, 3, 5, 12]) {
        let mut members = cluster(ranks, ranks, seed, &Settings { single_copy: Choice::Off, ..Settings::default() });
        traffic::run(&mut members, &Plan { seed, messages: 300, longest: 19, devices: &[] });
    }
}

/// A ring's own area holds 128 KiB here, so the rest must be in bounce buffers and a bulk buffer.
#[test]
fn a_stream_fills_the_bounce_buffers_and_a_bulk_buffer_before_it_waits() {
    let mut members = cluster(5, 5, 0, &Settings { single_copy: Choice::Off, ..Settings::default() });
    send(&mut members[0], 1, 1, 2 << 20, Mode::Standard);
    let Member { engine, world } = &mut members[1];
    let mut storage = Storage::new(engine, &vec![0; 2 << 20], false, None);
    let buffer = storage.buffer(engine);
    engine.start_receive(world.point_to_point(), Pattern::ANY, buffer).unwrap();
    engine.progress();
    settle(&mut members[..1]);
    assert_eq!(bytes_by(&members, Path::SharedMemory), (8 * 32 + 512) << 10);
    settle(&mut members);
    assert!(storage.packed(&mut members[1].engine) == vec![1; 2 << 20]);
}

#[test]
fn a_truncation_in_a_collective_context_names_the_counts_and_no_tag() {
    let mut members = cluster(1, 1, 0, &Settings::default());
    let Member { engine, world } = &mut members[0];
    engine.send_copy(world.collective(), Rank(0), Tag(7), &[0; 12]).unwrap();
    engine.progress();
    let id = engine.start_receive(world.collective(), Pattern::ANY, Buffer::EMPTY).unwrap();
    let error = engine.requests.finish(id).error.unwrap();
    assert_eq!(error.message(), "rank 0 sent 12 bytes where this rank has room for 0: give both the same count");
}

#[test]
fn long_messages_take_the_path_that_the_setting_names() {
    for single_copy in [Choice::On, Choice::Off] {
        let mut members = cluster(12, 11, 5, &Settings { single_copy, ..Settings::default() });
        traffic::run(&mut members, &Plan { seed: 5, messages: 250, longest: 21, devices: &[] });
        let can_reach = members[0].engine.cma_pid(rankwire_engine::Peer(1)).is_some();
        assert_eq!(bytes_by(&members, Path::SingleCopy) > 0, can_reach);
        assert!(bytes_by(&members, Path::Network) > 0 && (single_copy == Choice::On || !can_reach));
    }
}

/// One process cannot map its own memory, so every IPC attempt is refused and falls back.
fn with_late_gpu_copies(profile: &str) {
    MockGpu::Cuda.inside(&[("MOCK_GPU_PROFILE", profile)], || {
        let driver = rankwire_gpu::Vendor::Cuda.load().unwrap();
        let address = driver.allocate(driver.retain(0).unwrap(), 1).unwrap();
        for (seed, messages, longest) in [(1, 400, 15), (2, 80, 21)] {
            let mut members = cluster(4, 3, seed, &Settings::default());
            let locate = |member: &mut Member| member.engine.gpus.locate(address).device().unwrap();
            let devices: Vec<_> = members.iter_mut().map(locate).collect();
            traffic::run(&mut members, &Plan { seed, messages, longest, devices: &devices });
            assert!(bytes_by(&members, Path::GpuHostStaging) > 0);
        }
    });
}

#[test]
fn device_buffers_match_in_order() {
    with_late_gpu_copies("");
}

#[test]
fn device_buffers_match_in_order_on_a_jetson() {
    with_late_gpu_copies("jetson,no-kernels");
}

fn send(member: &mut Member, to: u32, tag: i32, len: usize, mode: Mode) -> RequestId {
    member.engine.send_owned(member.world.point_to_point(), Rank(to), Tag(tag), vec![tag as u8; len], mode).unwrap()
}

#[test]
fn a_wildcard_source_keeps_each_senders_order() {
    let mut members = cluster(20, 7, 3, &Settings::default());
    for tag in 0..50 {
        for member in &mut members[1..] {
            let id = send(member, 0, tag, if tag % 7 == 0 { 40_000 } else { 8 }, Mode::Standard);
            member.engine.requests.release(id);
        }
    }
    let mut next_tags = [0; 20];
    for _ in 0..50 * 19 {
        let Member { engine, world } = &mut members[0];
        let id = engine.start_receive(world.point_to_point(), Pattern::ANY, Buffer::EMPTY).unwrap();
        while !members[0].engine.requests.is_complete(id) {
            members.iter_mut().for_each(|member| _ = member.engine.progress());
        }
        let status = members[0].engine.requests.finish(id).status;
        assert_eq!(status.tag.0, next_tags[status.source.0 as usize]);
        next_tags[status.source.0 as usize] += 1;
    }
}

#[test]
fn past_the_limit_sends_wait_until_credit_is_granted() {
    let mut members = cluster(2, 2, 0, &Settings { unmatched_limit: Bytes(64 << 10), ..Settings::default() });
    let waiting = (0..100).find_map(|tag| {
        let id = send(&mut members[0], 1, tag, 8192, Mode::Standard);
        settle(&mut members);
        (!members[0].engine.requests.is_complete(id)).then_some((tag, id))
    });
    let (tag, id) = waiting.expect("the receiver held everything");
    assert_eq!((tag, members[1].engine.unexpected_bytes()), (9, 9 * 8192));
    members[1].engine.grant_credit();
    settle(&mut members);
    assert!(members[0].engine.requests.is_complete(id));

    let Member { engine, world } = &mut members[1];
    let mut storage = Storage::new(engine, &[0; 8192], false, None);
    let buffer = storage.buffer(engine);
    let id = engine.start_receive(world.point_to_point(), Pattern::exactly(Rank(0), Tag(tag)), buffer).unwrap();
    settle(&mut members);
    assert!(members[1].engine.requests.is_complete(id) && storage.packed(&mut members[1].engine) == [9; 8192]);
}

/// The first message leaves its sender's bounce buffers at the other end.
#[test]
fn a_one_way_flow_goes_on_without_bounce_buffers() {
    let mut members = cluster(2, 2, 0, &Settings { single_copy: Choice::Off, ..Settings::default() });
    for from in [1].into_iter().chain([0; 20]) {
        let sent = send(&mut members[from], 1 - from as u32, 1, 40_000, Mode::Standard);
        let Member { engine, world } = &mut members[1 - from];
        let mut storage = Storage::new(engine, &[0; 40_000], false, None);
        let buffer = storage.buffer(engine);
        let received = engine.start_receive(world.point_to_point(), Pattern::ANY, buffer).unwrap();
        settle(&mut members);
        for (member, id) in [(from, sent), (1 - from, received)] {
            assert!(members[member].engine.requests.is_complete(id));
            members[member].engine.requests.finish(id);
        }
        assert!(storage.packed(&mut members[1 - from].engine) == [1; 40_000]);
    }
}

#[test]
fn an_exchange_is_timed_on_both_paths() {
    const LEN: usize = 300_000;
    let mut members = cluster(2, 2, 0, &Settings::default());
    for tag in 0..24 {
        let sent: Vec<_> =
            (0..2).map(|rank| send(&mut members[rank], 1 - rank as u32, tag, LEN, Mode::Standard)).collect();
        let receive = |Member { engine, world }: &mut Member| {
            let mut storage = Storage::new(engine, &vec![255; LEN], false, None);
            let buffer = storage.buffer(engine);
            (engine.start_receive(world.point_to_point(), Pattern::ANY, buffer).unwrap(), storage)
        };
        let received: Vec<_> = members.iter_mut().map(receive).collect();
        settle(&mut members);
        for ((Member { engine, .. }, sent), (received, mut storage)) in members.iter_mut().zip(sent).zip(received) {
            assert!(
                [sent, received]
                    .iter()
                    .all(|&id| engine.requests.is_complete(id) && engine.requests.finish(id).error.is_none())
            );
            assert!(storage.packed(engine) == vec![tag as u8; LEN]);
        }
    }
    let can_reach = members[0].engine.cma_pid(rankwire_engine::Peer(1)).is_some();
    let findings = members.iter().flat_map(|member| member.engine.findings.iter());
    assert_eq!(findings.filter(|it| it.capability == "cross-process copy speed").count(), 2 * usize::from(can_reach));
    for member in members.chunks(1) {
        assert_eq!(bytes_by(member, Path::SingleCopy) > 0, can_reach);
        assert!(bytes_by(member, Path::SharedMemory) >= LEN as u64);
    }
}

#[test]
fn an_exchange_that_is_copied_in_pieces_fills_exactly_the_receive() {
    const PIECE: usize = 256 << 10;
    let mut members = cluster(2, 2, 0, &Settings { single_copy: Choice::On, ..Settings::default() });
    let mut total = 0;
    for (len, room) in
        [(2 * PIECE - 1, 2 * PIECE), (2 * PIECE, 2 * PIECE), (3 * PIECE + 5, 4 * PIECE), (4 * PIECE, 3 * PIECE - 7)]
    {
        let data = |rank: usize| (0..len).map(|i| (i % 251 + rank) as u8).collect::<Vec<u8>>();
        let start = |(rank, Member { engine, world }): (usize, &mut Member)| {
            let to = Rank(1 - rank as u32);
            let sent = engine.send_owned(world.point_to_point(), to, Tag(0), data(rank), Mode::Standard).unwrap();
            let mut storage = Storage::new(engine, &vec![255; room], false, None);
            let buffer = storage.buffer(engine);
            (sent, engine.start_receive(world.point_to_point(), Pattern::ANY, buffer).unwrap(), storage)
        };
        let started: Vec<_> = members.iter_mut().enumerate().map(start).collect();
        settle(&mut members);
        for (rank, (sent, received, mut storage)) in started.into_iter().enumerate() {
            let engine = &mut members[rank].engine;
            assert!(engine.requests.is_complete(sent) && engine.requests.is_complete(received));
            assert_eq!([sent, received].map(|id| engine.requests.finish(id).error.is_some()), [false, len > room]);
            let mut expected = data(1 - rank);
            expected.resize(room, 255);
            assert!(storage.packed(engine) == expected, "{len} bytes into {room}");
        }
        total += 2 * len.min(room) as u64;
    }
    let can_reach = members[0].engine.cma_pid(rankwire_engine::Peer(1)).is_some();
    assert_eq!(bytes_by(&members, Path::SingleCopy), if can_reach { total } else { 0 });
}

#[test]
fn an_unmatched_rts_can_be_cancelled_and_a_matched_one_cannot() {
    let mut members = cluster(2, 2, 0, &Settings::default());
    let ids = [1, 2].map(|tag| send(&mut members[0], 1, tag, 0, Mode::Synchronous));
    let Member { engine, world } = &mut members[1];
    engine.start_receive(world.point_to_point(), Pattern::exactly(Rank(0), Tag(2)), Buffer::EMPTY).unwrap();
    ids.iter().for_each(|&id| members[0].engine.cancel(id));
    settle(&mut members);
    assert_eq!(ids.map(|id| members[0].engine.requests.finish(id).status.cancelled), [true, false]);
    let Member { engine, world } = &mut members[1];
    assert_eq!(engine.probe(world.point_to_point(), Pattern::ANY), None);
}

/// The sender runs only until its send has completed: behind a full ring, a slow network or a lack of credit.
#[test]
fn a_completed_send_needs_nothing_more_from_its_sender() {
    let settings = Settings { unmatched_limit: Bytes(16 << 10), ..Settings::default() };
    for (seed, per_node) in (0..24).zip([1, 2].into_iter().cycle()) {
        let (mut members, len) = (cluster(2, per_node, seed, &settings), [8, 3000, 20_000][seed as usize % 3]);
        let messages = 1 + seed as usize * 40_000 / (len + 2000);
        for _ in 0..messages {
            let id = send(&mut members[0], 1, 3, len, Mode::Standard);
            while !members[0].engine.requests.is_complete(id) {
                if !members.iter_mut().any(|member| member.engine.progress()) {
                    members[1].engine.grant_credit();
                }
            }
            members[0].engine.requests.finish(id);
        }
        let Member { engine, world } = &mut members[1];
        for number in 0..messages {
            let mut storage = Storage::new(engine, &vec![0; len], false, None);
            let buffer = storage.buffer(engine);
            let id = engine.start_receive(world.point_to_point(), Pattern::ANY, buffer).unwrap();
            let has_come = (0..1000).any(|_| {
                engine.progress();
                engine.requests.is_complete(id)
            });
            assert!(has_come && storage.packed(engine) == vec![3; len], "seed {seed}, message {number} of {messages}");
            engine.requests.finish(id);
        }
    }
}

/// Each send is either cancelled or received, whenever its cancel comes, and whether or not it has credit.
#[test]
fn a_cancel_races_with_credit_and_with_receives() {
    let settings = Settings { unmatched_limit: Bytes(4 << 10), ..Settings::default() };
    for seed in 0..40 {
        let (mut members, mut random) =
            (cluster(2, 1 + seed as u32 % 2, seed, &settings), fastrand::Rng::with_seed(seed));
        let (mut sends, mut received) = (Vec::new(), Vec::new());
        let mut receive_one = |members: &mut [Member]| {
            let Member { engine, world } = &mut members[1];
            let message = engine.take_message(world.point_to_point(), Pattern::ANY)?;
            let id = engine.receive_message(message, Buffer::EMPTY, 0, GpuOrder::None).unwrap();
            received.push(id);
            Some(())
        };
        for _ in 0..600 {
            match random.u8(..10) {
                0..3 => sends.push(send(&mut members[0], 1, sends.len() as i32, 1 << random.u8(8..17), Mode::Standard)),
                3 => {
                    random.choice(sends.iter().rev().take(20)).into_iter().for_each(|&id| members[0].engine.cancel(id))
                }
                4 => _ = receive_one(&mut members),
                5 if random.u8(..8) == 0 => members[1].engine.grant_credit(),
                _ => _ = members[random.usize(..2)].engine.progress(),
            }
        }
        settle(&mut members);
        while receive_one(&mut members).is_some() {
            settle(&mut members);
        }
        let was_sent = |&(_, id): &(i32, RequestId)| !members[0].engine.requests.finish(id).status.cancelled;
        let sent: Vec<_> = (0..).zip(sends.iter().copied()).filter(was_sent).map(|(tag, _)| tag).collect();
        let got: Vec<_> = received.iter().map(|&id| members[1].engine.requests.finish(id).status.tag.0).collect();
        assert!(got == sent && sent.len() < sends.len(), "seed {seed}: {got:?} of {sent:?}");
        assert_eq!(members[1].engine.unexpected_bytes(), 0);
    }
}

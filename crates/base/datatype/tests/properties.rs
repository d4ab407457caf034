//! Seeded comparisons with a naive packer that moves one byte at a time.
#![allow(unsafe_code)]

mod model;

use fastrand::Rng;
use model::TypeMap;
use rankwire_datatype::{Datatype, Layout};

fn for_random_types(cases: u64, check: impl Fn(&mut Rng, &Datatype, &TypeMap)) {
    for seed in 0..cases {
        let mut rng = Rng::with_seed(seed);
        let (datatype, map) = model::random(&mut rng, seed as u32 % 4);
        println!("seed {seed}: {datatype:?}");
        check(&mut rng, &datatype, &map);
    }
}

fn touching(bytes: &[i64]) -> Vec<(i64, u64)> {
    bytes.chunk_by(|a, b| a + 1 == *b).map(|run| (run[0], run.len() as u64)).collect()
}

/// Packs and unpacks a random part of the stream whose bytes lie at `bytes`.
fn check_copies(rng: &mut Rng, layout: &Layout, bytes: &[i64]) {
    let (Some(&low), Some(&high)) = (bytes.iter().min(), bytes.iter().max()) else { return };
    let start = if rng.bool() { 0 } else { rng.usize(..bytes.len()) };
    let part = &bytes[start..if rng.bool() { bytes.len() } else { rng.usize(start..=bytes.len()) }];
    assert_eq!(layout.runs(start as u64, part.len() as u64).collect::<Vec<_>>(), touching(part));

    const GUARD: usize = 8;
    let place = |at: &i64| (at - low) as usize + GUARD;
    let mut memory = vec![0; place(&high) + GUARD];
    rng.fill(&mut memory);
    let base = memory.as_mut_ptr().wrapping_offset(GUARD as isize - low as isize);
    let mut packed = vec![0; part.len() + GUARD];
    // SAFETY: `memory` holds every byte of the stream, and `packed` those of the part.
    unsafe { layout.pack(base, start as u64, packed.as_mut_ptr(), part.len()) };
    assert_eq!(packed, part.iter().map(|at| memory[place(at)]).chain([0; GUARD]).collect::<Vec<_>>());

    // Bytes that a type covers twice get the same value both times.
    let mut expected = memory.clone();
    part.iter().for_each(|at| expected[place(at)] = !memory[place(at)]);
    packed.iter_mut().for_each(|byte| *byte = !*byte);
    // SAFETY: as above.
    unsafe { layout.unpack(base, start as u64, packed.as_ptr(), part.len()) };
    assert!(memory == expected);
}

#[test]
fn bounds_follow_the_type_map() {
    for_random_types(4000, |_, datatype, map| {
        let (low, high) = map.true_bounds();
        assert_eq!((datatype.lb(), datatype.extent()), (map.lb(), map.extent()));
        assert_eq!((datatype.true_lb(), datatype.true_extent()), (low, high - low));
        assert_eq!(datatype.size(), map.bytes(1).len() as u64);
        for count in [1, 2] {
            let runs = touching(&map.bytes(count));
            assert_eq!(datatype.dense(count as u64), (runs.len() < 2).then(|| runs.first().map_or(0, |run| run.0)));
        }
    });
}

#[test]
fn any_part_of_the_stream_is_copied() {
    for_random_types(3000, |rng, datatype, map| {
        let bytes = map.bytes(if datatype.size() < 100 { rng.i64(1..12) } else { 2 });
        (0..3).for_each(|_| check_copies(rng, datatype.layout(), &bytes));
    });
}

/// The same constructors, once with long chains of duplicates between them.
#[test]
fn flattening_keeps_the_type_map_and_the_bounds() {
    for_random_types(150, |rng, datatype, _| {
        let (mut shallow, mut deep) = (datatype.clone(), datatype.clone());
        for _ in 0..6 {
            let (kind, count, gap) = (rng.u32(..3), rng.i64(1..3), rng.i64(-9..40));
            let wrap = |inner: &Datatype| match kind {
                0 => inner.hvector(count, 1, gap),
                1 => Datatype::structure(&[1, count], &[gap, 3], &[datatype.clone(), inner.clone()]),
                _ => Datatype::structure(&[1, 1], &[0, gap], &[inner.clone(), inner.clone()]),
            };
            shallow = wrap(&shallow).unwrap();
            deep = wrap(&(0..rng.u32(50..300)).fold(deep, |inner, _| inner.dup().unwrap())).unwrap();
        }
        assert_eq!((deep.lb(), deep.extent()), (shallow.lb(), shallow.extent()));
        assert!(deep.layout().runs(0, 2 * deep.size()).eq(shallow.layout().runs(0, 2 * shallow.size())));
        let bytes = rng.u64(..=deep.size());
        assert_eq!(deep.elements_in(bytes), shallow.elements_in(bytes));
    });
}

#[test]
fn every_block_length_is_copied() {
    let mut rng = Rng::with_seed(1);
    for length in 1..140 {
        let column = Datatype::BYTE.vector(5, length, length + 3).unwrap();
        let bytes: Vec<i64> = (0..5).flat_map(|block| (0..length).map(move |at| block * (length + 3) + at)).collect();
        (0..8).for_each(|_| check_copies(&mut rng, column.layout(), &bytes));
    }
    let fields = Datatype::BYTE.indexed(&[3, 8], &[0, 5]).unwrap();
    let bytes: Vec<i64> = (0..13 * 1000).filter(|at| !(3..5).contains(&(at % 13))).collect();
    (0..8).for_each(|_| check_copies(&mut rng, fields.layout(), &bytes));
}

/// The loop in `Layout`'s documentation, which GPU kernels follow.
fn documented_seek(words: &[i64], mut at: i64) -> i64 {
    let mut address = at / words[0] * words[1] + words[2];
    at %= words[0];
    let mut link = words[3] as usize;
    while link != 0 {
        let node = &words[link..];
        if node[0] == 0 {
            (address, at, link) = (address + at / node[3] * node[2], at % node[3], node[4] as usize);
        } else {
            let entry = node[2..].chunks(3).take(node[1] as usize).rfind(|entry| entry[0] <= at).unwrap();
            (address, at, link) = (address + entry[1], at - entry[0], entry[2] as usize);
        }
    }
    address + at
}

#[test]
fn a_layout_describes_itself_truly() {
    for_random_types(2000, |_, datatype, map| {
        let layout = Layout::from_bytes(datatype.layout().as_bytes()).unwrap();
        let (one, two) = (map.bytes(1), map.bytes(2));
        let words: Vec<i64> = layout.as_bytes().as_chunks().0.iter().copied().map(i64::from_le_bytes).collect();
        assert!(two.iter().zip(0..).all(|(&expected, at)| documented_seek(&words, at) == expected));
        let span = two.iter().copied().min().unwrap_or(0)..two.iter().max().map_or(0, |high| high + 1);
        assert_eq!(layout.span(two.len() as u64), span);
        assert!(touching(&two).iter().all(|&(at, length)| (at as u64 | length).is_multiple_of(layout.alignment())));
        assert!(layout.runs_per_element() >= touching(&one).len() as u64);
        assert_eq!(layout.is_ascending(), one.is_sorted_by(|a, b| a < b));
        if let Some(vector) = layout.strided() {
            let starts = (0..vector.blocks as i64).map(|block| vector.first + block * vector.stride);
            assert_eq!(starts.flat_map(|start| start..start + vector.block as i64).collect::<Vec<_>>(), one);
        }
    });
}

#[test]
fn a_damaged_layout_is_refused_or_stays_within_its_span() {
    for_random_types(3000, |rng, datatype, _| {
        let mut bytes = datatype.layout().as_bytes().to_vec();
        assert!(Layout::from_bytes(&bytes[..bytes.len() - 1]).is_err());
        let word = rng.usize(..bytes.len() / 8) * 8;
        let value = if rng.bool() { rng.i64(-2..20) } else { rng.i64(..) };
        bytes[word..word + 8].copy_from_slice(&value.to_le_bytes());
        if let Ok(layout) = Layout::from_bytes(&bytes) {
            let span = layout.span(layout.size());
            let inside = |(at, length): (i64, u64)| span.start <= at && at + length as i64 <= span.end;
            assert!(layout.runs(0, layout.size()).all(inside));
        }
    });
}

#[test]
fn elements_are_counted_along_the_signature() {
    for_random_types(500, |_, datatype, map| {
        let mut bytes = 0;
        for ((named, _), before) in map.entries.iter().chain(&map.entries).zip(0..300) {
            assert_eq!(datatype.elements_in(bytes), Some(before));
            assert_eq!(datatype.bytes_of_elements(before), Some(bytes));
            assert_eq!(datatype.elements_in(bytes + 1).is_some(), named.size() == 1);
            bytes += named.size();
        }
    });
}

#[test]
fn external32_is_each_entry_big_endian() {
    for_random_types(500, |rng, datatype, map| {
        let (mut packed, mut expected) = (vec![], vec![]);
        for (named, _) in map.entries.iter().chain(&map.entries) {
            let parts = named.size() / named.basic().component().size();
            for _ in 0..parts {
                let value = i64::from(rng.i32(..));
                packed.extend(&value.to_le_bytes()[..(named.size() / parts) as usize]);
                expected.extend(&value.to_be_bytes()[8 - (named.external32_size() / parts) as usize..]);
            }
        }
        let (mut external, mut back) = (vec![0; 2 * datatype.external32_size() as usize], vec![0; packed.len()]);
        datatype.to_external32(2, &packed, &mut external).unwrap();
        datatype.from_external32(2, &external, &mut back).unwrap();
        assert_eq!((external, back), (expected, packed));
    });
}

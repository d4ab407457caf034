//! The standard's examples, the limits, and bad arguments.

use rankwire_datatype::*;

const INT: Datatype = Datatype::named(Named::Int);
const DOUBLE: Datatype = Datatype::named(Named::Double);

#[test]
fn markers_decide_bounds_and_stick() {
    let marked = Datatype::structure(&[1; 3], &[-3, 0, 6], &[Named::Lb.into(), INT, Named::Ub.into()]).unwrap();
    let two = marked.contiguous(2).unwrap();
    assert_eq!((two.lb(), two.extent(), two.true_extent(), two.element()), (-3, 18, 13, Some(Named::Int)));
    let beyond = Datatype::structure(&[1, 1], &[0, 100], &[marked, DOUBLE]).unwrap();
    assert_eq!((beyond.lb(), beyond.extent(), beyond.element()), (-3, 9, None));
}

#[test]
fn only_structs_are_padded() {
    assert_eq!(INT.hvector(2, 1, 5).unwrap().extent(), 9);
    assert_eq!(Datatype::structure(&[1, 1], &[0, 5], &[INT, INT]).unwrap().extent(), 12);
    assert_eq!(Datatype::named(Named::DoubleInt).contiguous(2).unwrap().extent(), 32);
}

#[test]
fn pairs_have_padding_only_in_memory() {
    let shape = |named| Datatype::named(named);
    let shapes = [Named::ShortInt, Named::DoubleInt, Named::LongDoubleInt].map(shape);
    assert_eq!(
        shapes.map(|pair| (pair.size(), pair.true_extent(), pair.extent())),
        [(6, 8, 8), (12, 12, 16), (20, 20, 32)]
    );
    assert_eq!(Named::value_index(Named::Double, Named::Int), Some(Named::DoubleInt));
    assert_eq!(Named::value_index(Named::Int, Named::Double), None);
}

#[test]
fn a_billion_regular_blocks_take_a_few_words() {
    let column = INT.vector(1_000_000_000, 3, 5).unwrap();
    assert_eq!(column.layout().strided(), Some(Strided { first: 0, block: 12, stride: 20, blocks: 1_000_000_000 }));
    assert_eq!(column.layout().displacement(column.size() - 1), column.extent() - 1);
    let cube = DOUBLE.subarray(&[100_000; 3], &[50_000; 3], &[1, 2, 3], Order::C).unwrap();
    assert!(cube.layout().as_bytes().len() < 128);
    let regular = INT.indexed_block(1, &[2, 5, 8, 11]).unwrap();
    assert_eq!(regular.layout().strided(), Some(Strided { first: 8, block: 4, stride: 12, blocks: 4 }));
}

#[test]
fn shared_parts_are_compiled_once() {
    let mut tree = Datatype::BYTE;
    for _ in 0..30 {
        let gap = tree.extent() + 1;
        tree = Datatype::structure(&[1, 1, 1], &[0, gap, 2 * gap + 1], &[tree.clone(), tree.clone(), tree]).unwrap();
    }
    assert_eq!(tree.size(), 3u64.pow(30));
    assert!(tree.layout().as_bytes().len() < 4096);
    assert_eq!(tree.in_representation::<Error>(&mut |_| Ok(2)).unwrap().size(), 2 * tree.size());
}

#[test]
#[allow(unsafe_code)]
fn a_deep_type_works_on_a_small_stack() {
    let check = || {
        let wrap = |inner: &Datatype| {
            Datatype::structure(&[1, 1], &[0, inner.extent() + 1], &[inner.clone(), Named::Char.into()])
        };
        let deep = (0..40 * MAX_NESTING).fold(Datatype::BYTE, |inner, _| wrap(&inner).unwrap());
        assert_eq!(deep.in_representation::<Error>(&mut |_| Ok(2)).unwrap_err().kind, ErrorKind::Type);
        let memory: Vec<u8> = (0..deep.extent()).map(|at| at as u8).collect();
        let mut packed = vec![0; deep.size() as usize];
        // SAFETY: both buffers hold one element.
        unsafe { deep.layout().pack(memory.as_ptr(), 0, packed.as_mut_ptr(), packed.len()) };
        assert!(packed.iter().eq(memory.iter().step_by(2)));
        assert_eq!(deep.elements_in(1), Some(1));
    };
    std::thread::Builder::new().stack_size(1 << 20).spawn(check).unwrap().join().unwrap();
}

#[test]
fn bad_arguments_are_quoted() {
    let block = Dimension { size: 10, distribution: Distribution::Block, block: Some(3), processes: 2 };
    let cases = [
        (INT.contiguous(-7), ErrorKind::Count, "-7"),
        (INT.indexed(&[1, -2], &[0, 0]), ErrorKind::Arg, "-2"),
        (INT.contiguous(i64::MAX / 2), ErrorKind::Arg, "63 bits"),
        (INT.vector(i64::MAX, i64::MAX, i64::MIN), ErrorKind::Arg, "63 bits"),
        (INT.hindexed(&[1, 1], &[i64::MIN, i64::MAX - 4]), ErrorKind::Arg, "63 bits"),
        (INT.resized(i64::MAX, 1), ErrorKind::Arg, "63 bits"),
        (INT.subarray(&[4, 4], &[2, 3], &[0, 2], Order::C), ErrorKind::Arg, "dimension 1, 3 elements from 2"),
        (INT.darray(2, 0, &[block], Order::C), ErrorKind::Arg, "2 blocks of 3"),
        (INT.darray(2, 2, &[Dimension { block: None, ..block }], Order::C), ErrorKind::Arg, "rank 2"),
        (Datatype::f90(TypeClass::Real, Some(34), None), ErrorKind::Arg, "precision 34"),
    ];
    for (result, kind, quote) in cases {
        let error = result.unwrap_err();
        assert!(error.kind == kind && error.message.contains(quote), "{error:?} should quote {quote}");
    }
}

#[test]
fn contents_come_back_in_both_forms() {
    let plain = |values: &[i64]| values.iter().copied().map(Integer::Plain).collect::<Vec<_>>();
    let make = || INT.hindexed(&[1, 2], &[8, 40]).unwrap();
    let (small, large) = (make().contents(), make().with_large_counts().contents());
    assert_eq!((small.integers, small.addresses, small.datatypes), (plain(&[2, 1, 2]), vec![8, 40], vec![INT]));
    assert_eq!(large, Contents { large_counts: vec![2, 1, 2, 8, 40], datatypes: vec![INT], ..Contents::default() });

    let array = INT.subarray(&[4], &[2], &[1], Order::C).unwrap().with_large_counts().contents();
    assert_eq!(
        (array.integers, array.large_counts),
        (vec![Integer::Plain(1), Integer::Order(Order::C)], vec![4, 2, 1])
    );

    let real = Datatype::f90(TypeClass::Real, Some(7), None).unwrap();
    assert_eq!((real.combiner(), real.basic()), (Combiner::F90Real, Some(Basic::F64)));
    assert_eq!(
        real.contents(),
        Contents { integers: vec![Integer::Plain(7), Integer::Undefined], ..Contents::default() }
    );
}

#[test]
fn external32_narrows_long_and_widens_long_double() {
    let error = Datatype::named(Named::Long).to_external32(1, &(1i64 << 31).to_le_bytes(), &mut [0; 4]).unwrap_err();
    assert!(error.kind == ErrorKind::Conversion && error.message.contains("2147483648"));

    let minus_three = 0xc000_8000u128 << 96;
    let native = if cfg!(target_arch = "x86_64") { 0xc000_c000u128 << 48 } else { minus_three };
    let (long_double, mut out) = (Datatype::named(Named::LongDouble), [0xff; 16]);
    long_double.to_external32(1, &native.to_le_bytes(), &mut out).unwrap();
    assert_eq!(out, minus_three.to_be_bytes());
    long_double.from_external32(1, &minus_three.to_be_bytes(), &mut out).unwrap();
    assert_eq!(out, native.to_le_bytes());
}

#[test]
fn every_valid_operator_has_a_reducer() {
    for (&op, &named) in Op::ALL.iter().flat_map(|op| Named::ALL.iter().map(move |named| (op, named))) {
        assert!(!op.takes(named) || Reducer::new(op, named.basic()).is_some(), "{op:?} {named:?}");
        assert_eq!(Named::from_name(named.name()), Some(named));
    }
    assert!(Op::Sum.check(&DOUBLE.vector(2, 1, 3).unwrap()).is_ok());
    assert!(Op::Sum.check(&Datatype::BYTE).is_ok() && Op::Sum.check(&Named::Packed.into()).is_err());
    assert!(Op::Band.check(&DOUBLE).unwrap_err().message.contains("MPI_BAND is not defined for MPI_DOUBLE"));
    assert!(Op::Sum.check(&Datatype::structure(&[1, 1], &[0, 8], &[INT, DOUBLE]).unwrap()).is_err());
}

use super::*;

/// Arithmetic with branches on its intermediate results, chosen by `seed`.
fn compute(seed: u64, symbols: [Extent; 3]) -> Vec<Extent> {
    let mut random = fastrand::Rng::with_seed(seed);
    let mut values = symbols.to_vec();
    values.extend([0, 1, 2, 6].map(Extent::from));
    for _ in 0..12 {
        let [a, b] = [(); 2].map(|()| values[random.usize(..values.len())]);
        values.push(match random.usize(..12) {
            0 | 1 => a + b,
            2 => a - b,
            3..=5 => a * b,
            6 => a / b,
            7 => a % b,
            8 => a.min(b),
            9 => a.abs().div_ceil(b.abs()),
            10 if a < b => a + 1,
            11 if a == b => a * 3,
            _ => b,
        });
    }
    values
}

#[test]
fn an_instance_has_the_values_that_plain_numbers_give() {
    let (mut served, mut refused) = (0, 0);
    for seed in 0..400 {
        let mut random = fastrand::Rng::with_seed(!seed);
        let mut draw = || [(); 3].map(|()| random.i64(0..8));
        let example = draw();
        let (traced, family) = Family::default().trace(|| compute(seed, example.map(Extent::symbol)));
        assert!(family.instance(&example).is_some(), "seed {seed}");
        for symbols in [(); 20].map(|()| draw()) {
            let Some(instance) = family.instance(&symbols) else {
                refused += 1;
                continue;
            };
            let expected: Vec<_> =
                compute(seed, symbols.map(Extent::signed)).into_iter().map(Extent::example).collect();
            let values: Vec<_> = traced.iter().map(|&extent| instance.value(extent)).collect();
            assert_eq!(values, expected, "seed {seed} at {symbols:?}");
            served += 1;
        }
    }
    assert!(served > 2000 && refused > 1000, "{served} served, {refused} refused");
}

#[test]
fn equal_formulas_are_seen_to_be_equal() {
    Family::default().trace(|| {
        let [batch, length, past] = [2, 5, 7].map(Extent::symbol);
        assert!((batch * length * 768 / (batch * 768)).is_always(length));
        assert!((batch * (length + past) * 64 / (past + length)).is_always(batch * 64));
        assert!((length + past - length).is_always(past));
        assert!((length * 12).is_always_multiple_of(4) && !(length * 2).is_always_multiple_of(4));
        assert!(!(batch + length).is_always(past));
    });
}

#[test]
fn fixing_an_extent_refuses_other_values_and_an_estimate_only_calls_them_far() {
    let ((), family) = Family::default().trace(|| {
        let [batch, length] = [2, 100].map(Extent::symbol);
        assert_eq!((batch.fix(), length.estimate()), (2, 100));
    });
    assert_eq!(family.fixed_symbols(), [true, false]);
    assert!(family.instance(&[3, 100]).is_none());
    assert!(family.instance(&[2, 200]).unwrap().is_near());
    assert!(!family.instance(&[2, 1000]).unwrap().is_near());
}

#[test]
fn an_extent_from_outside_the_trace_fixes_every_symbol() {
    let (length, family) = Family::default().trace(|| Extent::symbol(5));
    let untraced = length * 2;
    let (_, narrowed) = family.trace(|| untraced + 1);
    assert!(family.instance(&[6]).is_some() && narrowed.instance(&[6]).is_none());
}

#[test]
fn an_overflow_is_of_no_family() {
    let (_, family) = Family::default().trace(|| Extent::symbol(5) * (1 << 40));
    assert!(family.instance(&[1 << 20]).is_some() && family.instance(&[1 << 30]).is_none());
}

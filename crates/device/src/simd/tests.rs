use std::array::from_fn;

use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use super::*;

/// `[column][input]`, and three rows of codes.
#[derive(Clone, Copy, Debug)]
struct Case([[i8; BLOCK]; LANES], [[i8; BLOCK]; 3]);

impl Kernel for Case {
    type Output = [[Floats; 3]; 2];

    fn run(self, s: impl Simd) -> Self::Output {
        let Case(weights, rows) = self;
        let nibble = |column: usize, input: usize| ((weights[column][input] >> 4) + 8) as u8;
        let nibbles = from_fn(|step| {
            from_fn(|i| nibble(i / 4, 8 * step + i % 4) | nibble(i / 4, 8 * step + 4 + i % 4) << 4)
        });
        let bytes = from_fn(|step| from_fn(|i| weights[i / 4][4 * step + i % 4] as u8));
        let offset = |codes: [i8; BLOCK]| -8 * codes.map(i32::from).iter().sum::<i32>();
        let blocks = rows.map(|codes| Block { codes, scale: 1.0, offset: offset(codes) });
        let sums = s.vectorize(
            #[inline(always)]
            || [s.dot4(&nibbles, blocks.each_ref()), s.dot8(&bytes, blocks.each_ref())],
        );
        sums.map(|rows| rows.map(|vector| s.floats(vector)))
    }
}

fn exact(Case(weights, rows): Case) -> [[Floats; 3]; 2] {
    [4, 0].map(|shift| {
        rows.map(|codes| {
            weights.map(|column| {
                let pairs = column.iter().zip(codes);
                pairs.map(|(&w, code)| i64::from(w >> shift) * i64::from(code)).sum::<i64>() as f32
            })
        })
    })
}

/// Random values, random extremes, or one extreme throughout.
fn values(least: i8) -> impl Strategy<Value = [i8; BLOCK]> {
    let extreme = || prop_oneof![Just(least), Just(127)];
    prop_oneof![
        prop::array::uniform(least..=127),
        prop::array::uniform(extreme()),
        extreme().prop_map(|x| [x; BLOCK]),
    ]
    .boxed()
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default() })]

    #[test]
    fn dot_products_are_exact(
        weights in prop::array::uniform(values(-128)),
        rows in prop::array::uniform(values(-127)),
    ) {
        let case = Case(weights, rows);
        for set in InstructionSet::detected() {
            prop_assert_eq!(set.run(case), exact(case), "{}", set.name);
        }
    }
}

#[test]
fn every_instruction_set_here_passes_its_self_test() {
    assert_eq!(InstructionSet::available().len(), InstructionSet::detected().count());
}

struct Functions(f32);

impl Kernel for Functions {
    type Output = [f32; 4];

    fn run(self, s: impl Simd) -> [f32; 4] {
        fn all<S: Simd>(_: S, x: f32) -> [f32; 4] {
            [math::exp::<S>(x), math::sigmoid::<S>(x), math::tanh::<S>(x), math::erf::<S>(x)]
        }
        all(s, self.0)
    }
}

#[test]
fn functions_are_within_a_few_roundings() {
    let sweep = (-9500..9500).flat_map(|n| [1e-2, 1e-4, 1e-9].map(|step| n as f32 * step));
    for x in sweep.chain([f32::INFINITY, f32::NEG_INFINITY, f32::MAX, f32::MIN, f32::NAN]) {
        let wide = f64::from(x);
        let expected = [wide.exp(), 1.0 / (1.0 + (-wide).exp()), wide.tanh(), libm::erf(wide)];
        for set in InstructionSet::detected() {
            for (found, expected) in
                set.run(Functions(x)).into_iter().zip(expected.map(|y| y as f32))
            {
                let close = (found - expected).abs() <= 1e-6 * expected.abs() + 1e-37;
                let same = found == expected || (found.is_nan() && expected.is_nan());
                assert!(close || same, "{found} for {expected} at {x} in {}", set.name);
            }
        }
    }
}

//! The transform and the distributions. `tests/hybrid/test_ring.py` checks whole operations against
//! Python's big integers.

use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use super::modulus::Modulus;
use super::ntt::{Transform, exponent_at};
use super::{Ring, sample};

const PRIMES: [u32; 3] = [1073692673, 1073668097, 40961];

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default() })]

    #[test]
    fn reductions_equal_plain_remainders(prime in prop::sample::select(&PRIMES[..]), x in prop_oneof![any::<u64>(), Just(u64::MAX), Just(1 << 63)]) {
        let (modulus, wide) = (Modulus::new(prime), u64::from(prime));
        prop_assert_eq!(u64::from(modulus.reduce(x)), x % wide);
        prop_assert_eq!(modulus.fold(x) % wide, x % wide);
        prop_assert_eq!(i64::from(modulus.reduce_signed(x as i64)), (x as i64).rem_euclid(wide as i64));
    }
}

#[test]
fn the_transform_evaluates_at_the_stated_roots_and_comes_back() {
    for (degree, prime) in
        [64, 256, 4096].into_iter().flat_map(|degree| PRIMES.map(|prime| (degree, prime)))
    {
        let (transform, wide) = (Transform::new(prime, degree), u64::from(prime));
        let forward = |coefficients: &[u32]| {
            let mut values = vec![0; degree];
            transform.forward(&mut coefficients.to_vec(), &mut values);
            values
        };
        let points = forward(&(0..degree).map(|power| u32::from(power == 1)).collect::<Vec<_>>());
        let random: Vec<_> =
            (0..degree as u64).map(|i| (i * i * 2654435761 % wide) as u32).collect();
        for coefficients in [random, vec![prime - 1; degree]] {
            let (mut values, mut back) = (forward(&coefficients), vec![0; degree]);
            for place in (0..degree).step_by(degree / 64 + 1) {
                assert_eq!(
                    points[place],
                    transform.modulus.power(points[0], exponent_at(place, degree) as u32)
                );
                let horner = |sum, &x| (sum * u64::from(points[place]) + u64::from(x)) % wide;
                assert_eq!(u64::from(values[place]), coefficients.iter().rfold(0, horner));
            }
            transform.backward(&mut values, &mut back);
            assert_eq!(back, coefficients);
        }
    }
}

/// Pearson's statistic, in standard deviations above its mean.
fn misfit(bins: impl Iterator<Item = usize>, weights: &[f64]) -> f64 {
    let mut counts = vec![0.0; weights.len()];
    bins.for_each(|bin| counts[bin] += 1.0);
    let scale = counts.iter().sum::<f64>() / weights.iter().sum::<f64>();
    let statistic: f64 =
        counts.iter().zip(weights).map(|(n, w)| (n - w * scale).powi(2) / (w * scale)).sum();
    let freedom = weights.len() as f64 - 1.0;
    (statistic - freedom) / (2.0 * freedom).sqrt()
}

#[test]
fn errors_are_gaussian_with_the_stated_deviation() {
    let mut errors = vec![0; 4_000_000];
    sample::add_errors(&mut sample::stream(&[1; 32], 0), &mut errors);
    let bin = |x: i64| (x.clamp(-14, 14) + 14) as usize;
    for (deviation, fits) in [(3.19_f64, true), (3.17, false)] {
        let mut weights = [0.0; 29];
        (-60..=60).for_each(|x| weights[bin(x)] += (-(x as f64 / deviation).powi(2) / 2.0).exp());
        assert_eq!(misfit(errors.iter().map(|&x| bin(x)), &weights) < 4.0, fits);
    }
    let signs = errors.as_chunks().0.iter().filter(|[a, b]| a * b != 0);
    assert!(
        misfit(signs.map(|&[a, b]| usize::from(a > 0) * 2 + usize::from(b > 0)), &[1.0; 4]) < 4.0
    );
}

#[test]
fn secrets_and_masks_are_uniform_and_independent() {
    let secret = sample::ternary(&mut sample::stream(&[2; 32], 0), 1 << 20);
    assert!(
        misfit(secret.as_chunks().0.iter().map(|[a, b]| (3 * a + b + 4) as usize), &[1.0; 9]) < 4.0
    );
    let (ring, mut bins) = (Ring::new(4096, &PRIMES).unwrap(), Vec::new());
    for number in 0..100 {
        let [mut one, mut next] = [vec![0; 3 * 4096], vec![0; 3 * 4096]];
        sample::mask(&ring, &[3; 32], 2 * number, &mut one);
        sample::mask(&ring, &[3; 32], 2 * number + 1, &mut next);
        let quarter =
            |place: usize, x: u32| (u64::from(x) * 4 / u64::from(PRIMES[place / 4096])) as usize;
        bins.extend(
            (0..3 * 4096).map(|place| 4 * quarter(place, one[place]) + quarter(place, next[place])),
        );
    }
    assert!(misfit(bins.into_iter(), &[1.0; 16]) < 4.0);
}

//! Our kernels against the `tfhe` crate's, on the same keys. The small keys here are toys.

use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use tfhe::core_crypto::prelude::*;

use super::*;
use crate::{Error, Job};

const TURN: f64 = (1u128 << 64) as f64;

fn instruction_sets() -> [Isa; 4] {
    [Isa::detect(), Isa::Emulated(1), Isa::Emulated(2), Isa::Emulated(8)]
}

struct Fixture {
    shape: Shape,
    secret: SecretKey,
    seeds: [Vec<Seed>; 2],
    rotation: Vec<u64>,
    keyswitch: Vec<u32>,
}

impl Fixture {
    fn new(shape: Shape) -> Self {
        let secret = SecretKey::generate(shape).unwrap();
        let mut seeds =
            [shape.lwe_dimension, shape.dimension() / SEED_BLOCK].map(|n| vec![[0; 16]; n]);
        let mut rotation = vec![0; shape.lwe_dimension * shape.ggsw_rows() * shape.polynomial_size];
        let mut keyswitch = vec![0; shape.dimension() * shape.keyswitch.levels];
        let [rotation_seeds, keyswitch_seeds] = &mut seeds;
        let mut keys = SeededKeysMut {
            rotation_seeds,
            rotation_bodies: &mut rotation,
            keyswitch_seeds,
            keyswitch_bodies: &mut keyswitch,
        };
        secret.write_evaluation_keys(&mut keys, None, &Job::default()).unwrap();
        Self { shape, secret, seeds, rotation, keyswitch }
    }

    fn keys(&self) -> SeededKeys<'_> {
        SeededKeys {
            rotation_seeds: &self.seeds[0],
            rotation_bodies: &self.rotation,
            keyswitch_seeds: &self.seeds[1],
            keyswitch_bodies: &self.keyswitch,
        }
    }

    fn prepare(&self, isa: Isa) -> EvaluationKey {
        EvaluationKey::prepare(self.shape, &self.keys(), isa, &Job::default()).unwrap()
    }

    fn encrypt(&self, values: &[u64]) -> Vec<u64> {
        let mut seeds = vec![[0; 16]; values.len().div_ceil(SEED_BLOCK)];
        let mut bodies = vec![0; values.len()];
        self.secret.encrypt(values, &mut seeds, &mut bodies, None, &Job::default()).unwrap();
        let mut whole = vec![0; values.len() * self.shape.words()];
        let picks: Vec<_> = (0..values.len()).collect();
        expand(&self.shape, &seeds, &bodies, &picks, &mut whole, &Job::default()).unwrap();
        whole
    }

    fn decrypt(&self, ciphertexts: &[u64]) -> Vec<u64> {
        let mut values = vec![0; ciphertexts.len() / self.shape.words()];
        self.secret.decrypt(ciphertexts, &mut values).unwrap();
        values
    }

    fn crate_keyswitch(&self, ciphertexts: &[u64]) -> Vec<LweCiphertextOwned<u32>> {
        let (shape, gadget) = (&self.shape, self.shape.keyswitch);
        let (size, modulus) = (LweSize(shape.lwe_dimension + 1), CiphertextModulus::new_native());
        let blocks =
            (0..self.seeds[1].len()).map(|i| self.keys().keyswitch_block(shape, i).unwrap());
        let words: Vec<u32> =
            blocks.flat_map(|block| bytemuck::cast_slice(&block).to_vec()).collect();
        let key =
            LweKeyswitchKey::from_container(words, gadget.base(), gadget.count(), size, modulus);
        let switch = |words| {
            let input = LweCiphertext::from_container(words, CiphertextModulus::new_native());
            let mut output = LweCiphertext::new(0, size, modulus);
            keyswitch_lwe_ciphertext_with_scalar_change(&key, &input, &mut output);
            output
        };
        ciphertexts.chunks(shape.words()).map(switch).collect()
    }

    fn crate_lookup(&self, ciphertexts: &[u64], tables: &Tables) -> Vec<u64> {
        let (shape, gadget) = (&self.shape, self.shape.rotation);
        let (glwe_size, size) =
            (GlweSize(shape.glwe_size()), PolynomialSize(shape.polynomial_size));
        let (n, modulus) = (shape.lwe_dimension, CiphertextModulus::new_native());
        let words: Vec<u64> =
            (0..n).flat_map(|i| self.keys().ggsw(shape, i).into_container()).collect();
        let key = LweBootstrapKey::from_container(
            words,
            glwe_size,
            size,
            gadget.base(),
            gadget.count(),
            modulus,
        );
        let mut fourier = FourierLweBootstrapKey::new(
            LweDimension(n),
            glwe_size,
            size,
            gadget.base(),
            gadget.count(),
        );
        convert_standard_lwe_bootstrap_key_to_fourier(&key, &mut fourier);
        let inputs = self.crate_keyswitch(ciphertexts).into_iter();
        let lookup = |(input, table): (_, &[f64])| {
            let entry = |i: usize| (table[i * table.len() / size.0] * TURN) as i64 as u64;
            let body = PlaintextList::from_container((0..size.0).map(entry).collect::<Vec<_>>());
            let mut accumulator =
                allocate_and_trivially_encrypt_new_glwe_ciphertext(glwe_size, &body, modulus);
            let log_modulus = size.to_blind_rotation_input_modulus_log();
            let switched =
                lwe_ciphertext_centered_binary_modulus_switch::<u32, usize, _>(input, log_modulus);
            blind_rotate_assign(&switched, &mut accumulator, &fourier);
            let mut output = LweCiphertext::new(0, LweSize(shape.words()), modulus);
            extract_lwe_sample_from_glwe_ciphertext(&accumulator, &mut output, MonomialDegree(0));
            output.into_container()
        };
        inputs.zip(tables.entries.chunks(tables.length).cycle()).flat_map(lookup).collect()
    }
}

fn distance(a: u64, b: u64) -> f64 {
    (a.wrapping_sub(b) as i64 as f64 / TURN).abs()
}

fn toy() -> Fixture {
    Fixture::new(Shape::new(8, 2, 1024, (23, 1), (3, 4)).unwrap())
}

fn seeded(cases: u32) -> ProptestConfig {
    ProptestConfig {
        cases,
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        ..Default::default()
    }
}

proptest! {
    #![proptest_config(seeded(24))]

    #[test]
    fn key_switch_equals_the_crates_bit_for_bit(
        n in 1usize..70,
        gadget in (1usize..5, 1usize..8),
        values in prop::collection::vec(any::<u64>(), 1..11),
    ) {
        let fixture = Fixture::new(Shape::new(n, 2, 256, (10, 1), gadget).unwrap());
        let ciphertexts = fixture.encrypt(&values);
        let expected = fixture.crate_keyswitch(&ciphertexts);
        for isa in instruction_sets() {
            let switched = fixture.prepare(isa).keyswitch.switch(&ciphertexts, &Job::default());
            prop_assert_eq!(&switched.unwrap(), &expected);
        }
    }

    /// The tables are random, so reading a neighbouring entry would be far out of tolerance.
    #[test]
    fn lookup_picks_the_same_entry_as_the_crate(
        (k, size) in prop::sample::select(vec![(4, 512), (2, 1024), (3, 1024), (1, 2048), (1, 4096)]),
        gadget in prop::sample::select(vec![(23, 1), (15, 2), (11, 3), (9, 4)]),
        stretch in 0usize..7,
        entries in prop::collection::vec(-0.5..0.5, 3 * 4096),
        values in prop::collection::vec(any::<u64>(), 1..40),
    ) {
        let fixture = Fixture::new(Shape::new(12, k, size, gadget, (3, 4)).unwrap());
        let length = size >> stretch;
        let tables = Tables { entries: &entries[..3 * length], length, first_identity: 0 };
        let ciphertexts = fixture.encrypt(&values);
        let expected = fixture.decrypt(&fixture.crate_lookup(&ciphertexts, &tables));
        let variance = noise::rotation_variance(12.0, k as f64, size as f64, gadget.0 as f64, gadget.1 as f64);
        for isa in instruction_sets() {
            let mut ours = ciphertexts.clone();
            fixture.prepare(isa).lookup(&mut ours, &tables, &Job::default()).unwrap();
            for (&ours, &theirs) in fixture.decrypt(&ours).iter().zip(&expected) {
                prop_assert!(distance(ours, theirs) < 12.0 * variance.sqrt(), "{isa:?}");
            }
        }
    }
}

#[test]
fn a_lookup_at_full_size_reads_the_entry_under_the_phase() {
    let fixture = Fixture::new(Shape::new(800, 2, 1024, (23, 1), (3, 5)).unwrap());
    let entries = [0.3, -0.1, 0.02, 0.45, -0.25, 0.0, 0.11, -0.4];
    let centres: Vec<u64> = (0..16).map(|cell| (2 * cell + 1) << 59).collect();
    let mut ciphertexts = fixture.encrypt(&centres);
    let tables = Tables { entries: &entries, length: 8, first_identity: 0 };
    fixture.prepare(Isa::detect()).lookup(&mut ciphertexts, &tables, &Job::default()).unwrap();
    let expected = entries.into_iter().chain(entries.map(|entry| -entry));
    for (value, entry) in fixture.decrypt(&ciphertexts).into_iter().zip(expected) {
        assert!(distance(value, (entry * TURN) as i64 as u64) < 3e-4);
    }
}

#[test]
fn every_block_of_every_encryption_has_its_own_mask() {
    let fixture = toy();
    let (first, second) = (fixture.encrypt(&[7; 600]), fixture.encrypt(&[7; 600]));
    let starts = first
        .iter()
        .step_by(fixture.shape.words())
        .chain(second.iter().step_by(fixture.shape.words()));
    assert_eq!(starts.collect::<std::collections::HashSet<_>>().len(), 1200);
    assert!(fixture.decrypt(&first).iter().all(|&value| distance(value, 7) < 1e-12));
}

#[test]
fn wrong_sizes_are_errors() {
    let (fixture, job) = (toy(), Job::default());
    let short = SeededKeys { rotation_bodies: &fixture.rotation[1..], ..fixture.keys() };
    assert!(EvaluationKey::prepare(fixture.shape, &short, Isa::detect(), &job).is_err());
    let key = fixture.prepare(Isa::detect());
    let mut ciphertexts = fixture.encrypt(&[0]);
    assert!(
        key.lookup(
            &mut ciphertexts[1..],
            &Tables { entries: &[0.0], length: 1, first_identity: 0 },
            &job
        )
        .is_err()
    );
    for (entries, length) in
        [(&[0.0; 3][..], 3), (&[0.0; 3], 2), (&[], 1), (&[f64::NAN], 1), (&[0.0; 2048], 2048)]
    {
        assert!(
            key.lookup(&mut ciphertexts, &Tables { entries, length, first_identity: 0 }, &job)
                .is_err()
        );
    }
    assert!(SecretKey::from_bits(fixture.shape, &[2; 8 + 2048]).is_err());
    assert!(Shape::new(8, 1, 1000, (23, 1), (3, 4)).is_err());
    assert!(Shape::new(8, 1, 1024, (23, 1), (11, 3)).is_err());
}

#[test]
fn a_cancelled_job_stops() {
    let (fixture, job) = (toy(), Job::default());
    job.cancel();
    let tables = Tables { entries: &[0.0], length: 1, first_identity: 0 };
    let outcome = fixture.prepare(Isa::detect()).lookup(&mut fixture.encrypt(&[0]), &tables, &job);
    assert!(matches!(outcome, Err(Error::Cancelled)));
}

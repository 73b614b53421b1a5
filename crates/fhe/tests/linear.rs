//! The linear kernel against plain wrapping arithmetic.

use hushnet_fhe::Job;
use hushnet_fhe::linear::BlockMap;
use proptest::collection::vec;
use proptest::prelude::*;
use proptest::test_runner::RngSeed;

proptest! {
    #![proptest_config(ProptestConfig {
        cases: 48, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default()
    })]

    #[test]
    fn equals_the_sum_written_out(
        (out_channels, in_channels, samples, words) in (1usize..20, 1usize..5, 1usize..3, 1usize..70),
        weights in vec(prop_oneof![Just(0), Just(i32::MIN), any::<i32>()], 2 * 20 * 5),
        noise in vec(any::<u64>(), 4 * 3 * 5 * 70),
        mut links in vec([0..3, 0..4, 0..2], 0..9),
    ) {
        links.sort();
        let blocks = &weights[..2 * out_channels * in_channels];
        let input = &noise[..4 * samples * in_channels * words];
        let mut expected = vec![5u64; 3 * samples * out_channels * words];
        let mut output = expected.clone();
        for (i, total) in expected.iter_mut().enumerate() {
            let (word, channel) = (i % words, i / words % out_channels);
            let site = i / words / out_channels;
            for link in links.iter().filter(|link| link[0] as usize == site / samples) {
                for c in 0..in_channels {
                    let weight = blocks[(link[2] as usize * out_channels + channel) * in_channels + c];
                    let from = (link[1] as usize * samples + site % samples) * in_channels + c;
                    *total = total.wrapping_add(input[from * words + word].wrapping_mul(weight as u64));
                }
            }
        }
        let map = BlockMap { blocks, out_channels, in_channels, links: &links };
        map.accumulate(input, &mut output, samples, words, &Job::default()).unwrap();
        prop_assert_eq!(output, expected);
    }
}

#[test]
fn bad_links_are_errors() {
    let unsorted = [[1, 0, 0], [0, 0, 0]];
    for links in [&[[2, 0, 0]][..], &[[0, -1, 0]], &[[0, 0, 1]], &unsorted] {
        let map = BlockMap { blocks: &[1], out_channels: 1, in_channels: 1, links };
        assert!(map.accumulate(&[0; 2], &mut [0; 2], 1, 1, &Job::default()).is_err());
    }
}

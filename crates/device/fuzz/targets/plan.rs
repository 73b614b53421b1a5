//! A region's plan alone, so that its JSON can grow and shrink. One that passes its checks is run.
#![no_main]

use hushnet_device::Region;

const WEIGHT_BYTES: usize = 1 << 17;

libfuzzer_sys::fuzz_target!(|plan: &[u8]| {
    let length = plan.len().next_multiple_of(8);
    let mut payload = [&(length as u64).to_le_bytes(), plan].concat();
    payload.resize(8 + length, b' ');
    payload.resize(8 + length + WEIGHT_BYTES, 0);
    for backend in ["native", "acl"] {
        if let Ok(mut region) = Region::new(backend, &payload, 1, 1 << 24) {
            let samples = region.capacity().min(2);
            let _ = region.run(&payload, samples, 0, true);
        }
    }
});

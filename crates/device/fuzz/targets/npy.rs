//! The runner's reader of .npy files.
#![no_main]

#[allow(dead_code)]
#[path = "../../../run/src/npy.rs"]
mod npy;

use hushnet_device::DType;

libfuzzer_sys::fuzz_target!(|file: &[u8]| {
    if let Ok(array) = npy::Array::read(file) {
        for dtype in [DType::Float16, DType::Int64, DType::Bool] {
            let _ = array.copy(0, dtype, &mut vec![0; array.len() * dtype.size()]);
        }
    }
});

//! The `tfhe` crate's noise formulas and security curve. Variances are in turns of the torus.

use tfhe::core_crypto::commons::noise_formulas::{
    centered_mean_shifted_modulus_switch::centered_binary_shifted_modulus_switch_additive_variance_impl as centred_switch,
    lwe_keyswitch::keyswitch_additive_variance_132_bits_security_gaussian_impl as keyswitch,
    lwe_programmable_bootstrap::pbs_variance_132_bits_security_gaussian_fft_mul_impl as bootstrap,
    modulus_switch::modulus_switch_additive_variance_impl as plain_switch,
    secure_noise::minimal_lwe_variance_for_132_bits_security_gaussian_impl as secure,
};

const LARGE_MODULUS: f64 = (1u128 << 64) as f64;
const SMALL_MODULUS: f64 = (1u64 << 32) as f64;

/// The least noise that gives the large key 132 bits of security.
pub fn large_key_variance(dimension: f64) -> f64 {
    secure(dimension, LARGE_MODULUS)
}

/// The least noise that gives the small key 132 bits of security.
pub fn small_key_variance(dimension: f64) -> f64 {
    secure(dimension, SMALL_MODULUS)
}

pub fn rotation_variance(n: f64, k: f64, polynomial_size: f64, base_log: f64, levels: f64) -> f64 {
    let mantissa = f64::MANTISSA_DIGITS.into();
    bootstrap(n, k, polynomial_size, base_log.exp2(), levels, mantissa, LARGE_MODULUS)
}

pub fn keyswitch_variance(dimension: f64, n: f64, base_log: f64, levels: f64) -> f64 {
    keyswitch(dimension, n, base_log.exp2(), levels, LARGE_MODULUS, SMALL_MODULUS)
}

/// Of the centred switch before a rotation, without the body's rounding down to a table entry.
pub fn modulus_switch_variance(n: f64, polynomial_size: f64) -> f64 {
    centred_switch(n, SMALL_MODULUS, 2.0 * polynomial_size)
}

/// Of rounding every word of a ciphertext to `bits`.
pub fn rounding_variance(dimension: f64, bits: f64) -> f64 {
    plain_switch(dimension, LARGE_MODULUS, bits.exp2())
}

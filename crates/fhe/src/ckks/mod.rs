//! The ring arithmetic of CKKS, modulo X^N + 1 and a product of primes below 2^30.
//!
//! Polynomials are kept transformed, as `[prime][N]` words, and a ciphertext is the two of them for
//! which `body + mask * secret` is the message. Encoding, scales and security are the caller's.

mod evaluate;
mod keyswitch;
pub mod limbs;
mod modulus;
mod ntt;
mod ring;
mod sample;
mod secret_key;
#[cfg(test)]
mod tests;

pub use keyswitch::RotationKey;
pub use ring::Ring;
pub use sample::Seed;
pub use secret_key::SecretKey;

/// Runs an `#[inline(always)]` closure with the best vector instructions on. Given to `pulp` as it
/// is, a closure would be called through a shim that is compiled without them.
#[inline(always)]
fn vectorized(work: impl FnMut()) {
    struct Work<F>(F);

    impl<F: FnMut()> pulp::WithSimd for Work<F> {
        type Output = ();

        #[inline(always)]
        fn with_simd<S: pulp::Simd>(mut self, _: S) {
            (self.0)();
        }
    }

    pulp::Arch::new().dispatch(Work(work));
}

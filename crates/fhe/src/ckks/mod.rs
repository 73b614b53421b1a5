//! The ring arithmetic of CKKS, modulo X^N + 1 and a product of primes below 2^30.
//!
//! Polynomials are kept transformed, as `[prime][N]` words, and a ciphertext is the two of them for
//! which `body + mask * secret` is the message. Encoding, scales and security are the caller's.

mod evaluate;
mod keyswitch;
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

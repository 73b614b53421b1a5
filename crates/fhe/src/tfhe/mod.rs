//! TFHE on the 64-bit torus. The `tfhe` crate makes the keys and ciphertexts; evaluation is ours.
//!
//! Ciphertexts rest under the large (GLWE) key. A lookup switches them to the small key in 32
//! bits, switches the modulus, rotates a table and extracts its first coefficient.

mod evaluation_key;
mod fft;
mod keyswitch;
pub mod noise;
mod pieces;
mod random;
mod rotation;
mod secret_key;
mod seeded;
mod shape;
mod simd;
#[cfg(test)]
mod tests;

pub use evaluation_key::{EvaluationKey, Tables};
pub use secret_key::SecretKey;
pub use seeded::{SEED_BLOCK, Seed, SeededKeys, SeededKeysMut, expand};
pub use shape::Shape;
pub use simd::Isa;

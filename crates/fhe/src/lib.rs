//! Keys, encryption and evaluation kernels. Every decision is the caller's: this crate checks
//! sizes, not security or noise.

pub mod ckks;
mod error;
mod job;
pub mod linear;
#[cfg(feature = "tfhe")]
pub mod tfhe;

pub use error::{Error, Result};
pub use job::Job;

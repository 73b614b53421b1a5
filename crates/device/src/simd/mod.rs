//! Vectors of 16 floats, and integer dot products, for each instruction set.
//!
//! Kernels are generic over [`Simd`] and run inside [`Simd::vectorize`], which turns the
//! instructions on. Whatever they call must be `#[inline(always)]`, or it is compiled without them.

pub mod math;
#[cfg(target_arch = "aarch64")]
mod neon;
mod portable;
#[cfg(test)]
mod tests;
#[cfg(target_arch = "x86_64")]
mod x86;

use std::sync::OnceLock;

use bytemuck::{Pod, Zeroable};
use half::f16;

use crate::{Error, Result};
pub use portable::Portable;

pub const LANES: usize = 16;
pub const BLOCK: usize = 32;
pub type Floats = [f32; LANES];

/// Activations, rounded to whole multiples of `scale` from -127 to 127.
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
#[repr(C)]
pub struct Block {
    pub codes: [i8; BLOCK],
    pub scale: f32,
    /// The codes' sum times -8, which undoes the 8 that is added to each 4-bit weight.
    pub offset: i32,
}

/// `[step][column][k]`. The low half of a byte is the weight of input `8 * step + k`, plus 8, and
/// the high half that of the input 4 further on.
pub type Nibbles = [[u8; 4 * LANES]; 4];
/// `[step][column][k]`: the signed weight of input `4 * step + k`.
pub type Bytes = [[u8; 4 * LANES]; 8];

/// A value of such a type proves that the processor has its instructions.
pub trait Simd: Copy + Send + Sync {
    type Vector: Copy;
    /// The rows of a float product whose sums fit in registers.
    const ROWS: usize = 6;
    const HAS_FMA: bool = true;

    fn vectorize<T>(self, work: impl FnOnce() -> T) -> T;
    fn splat(self, x: f32) -> Self::Vector;
    fn load(self, x: &Floats) -> Self::Vector;
    fn widen(self, x: &[f16; LANES]) -> Self::Vector;
    fn floats(self, x: Self::Vector) -> Floats;
    fn add(self, a: Self::Vector, b: Self::Vector) -> Self::Vector;
    fn sub(self, a: Self::Vector, b: Self::Vector) -> Self::Vector;
    fn mul(self, a: Self::Vector, b: Self::Vector) -> Self::Vector;
    fn mul_add(self, a: Self::Vector, b: Self::Vector, c: Self::Vector) -> Self::Vector;
    /// A NaN in `b` is kept, here and in `min`.
    fn max(self, a: Self::Vector, b: Self::Vector) -> Self::Vector;
    fn min(self, a: Self::Vector, b: Self::Vector) -> Self::Vector;
    /// For each row and column, the exact sum of codes times weights.
    fn dot4<const R: usize>(self, weights: &Nibbles, rows: [&Block; R]) -> [Self::Vector; R];
    fn dot8<const R: usize>(self, weights: &Bytes, rows: [&Block; R]) -> [Self::Vector; R];

    /// Only a hint: the address need not be valid.
    #[inline(always)]
    fn prefetch(self, _address: *const u8) {}

    /// The first 16, or as many as there are and then zeros.
    #[inline(always)]
    fn load_some(self, x: &[f32]) -> Self::Vector {
        match x.first_chunk() {
            Some(whole) => self.load(whole),
            None => {
                let mut padded = [0.0; LANES];
                padded[..x.len()].copy_from_slice(x);
                self.load(&padded)
            }
        }
    }

    #[inline(always)]
    fn store_some(self, x: Self::Vector, out: &mut [f32]) {
        match out.first_chunk_mut() {
            Some(whole) => *whole = self.floats(x),
            None => out.copy_from_slice(&self.floats(x)[..out.len()]),
        }
    }
}

/// Work that can be done in any instruction set.
pub trait Kernel {
    type Output;
    fn run(self, simd: impl Simd) -> Self::Output;
}

#[derive(Clone, Copy, Debug)]
enum Choice {
    #[cfg(target_arch = "x86_64")]
    Avx512(x86::Avx512),
    #[cfg(target_arch = "x86_64")]
    AvxVnni(x86::Avx2<true>),
    #[cfg(target_arch = "x86_64")]
    Avx2(x86::Avx2<false>),
    #[cfg(target_arch = "aarch64")]
    NeonDot(neon::Neon<true>),
    #[cfg(target_arch = "aarch64")]
    Neon(neon::Neon<false>),
    Portable,
}

#[derive(Clone, Copy, Debug)]
pub struct InstructionSet {
    pub name: &'static str,
    choice: Choice,
}

impl InstructionSet {
    /// Those that this processor has, the fastest first.
    pub fn detected() -> impl Iterator<Item = Self> {
        let all = [
            #[cfg(target_arch = "x86_64")]
            ("avx512-vnni", x86::Avx512::detect().map(Choice::Avx512)),
            #[cfg(target_arch = "x86_64")]
            ("avx-vnni", x86::Avx2::detect().map(Choice::AvxVnni)),
            #[cfg(target_arch = "x86_64")]
            ("avx2", x86::Avx2::detect().map(Choice::Avx2)),
            #[cfg(target_arch = "aarch64")]
            ("neon-dot", neon::Neon::detect().map(Choice::NeonDot)),
            #[cfg(target_arch = "aarch64")]
            ("neon", neon::Neon::detect().map(Choice::Neon)),
            ("portable", Some(Choice::Portable)),
        ];
        all.into_iter().filter_map(|(name, choice)| Some(Self { name, choice: choice? }))
    }

    /// Those that also agree with the portable code, since no test machine has them all.
    pub fn available() -> &'static [Self] {
        static SOUND: OnceLock<Vec<InstructionSet>> = OnceLock::new();
        SOUND.get_or_init(|| {
            Self::detected().filter(|set| set.run(SelfTest) == SelfTest.run(Portable)).collect()
        })
    }

    /// The one that `HUSHNET_SIMD` names, or else the fastest.
    pub fn chosen() -> Result<Self> {
        let wanted = std::env::var("HUSHNET_SIMD").unwrap_or_default();
        let mut sets = Self::available().iter().copied();
        sets.find(|set| wanted.is_empty() || set.name == wanted).ok_or_else(|| {
            let names: Vec<_> = Self::available().iter().map(|set| set.name).collect();
            let names = names.join(", ");
            Error::Unavailable(format!("HUSHNET_SIMD is {wanted:?}. Unset it, or use: {names}"))
        })
    }

    pub fn run<K: Kernel>(self, kernel: K) -> K::Output {
        match self.choice {
            #[cfg(target_arch = "x86_64")]
            Choice::Avx512(simd) => kernel.run(simd),
            #[cfg(target_arch = "x86_64")]
            Choice::AvxVnni(simd) => kernel.run(simd),
            #[cfg(target_arch = "x86_64")]
            Choice::Avx2(simd) => kernel.run(simd),
            #[cfg(target_arch = "aarch64")]
            Choice::NeonDot(simd) => kernel.run(simd),
            #[cfg(target_arch = "aarch64")]
            Choice::Neon(simd) => kernel.run(simd),
            Choice::Portable => kernel.run(Portable),
        }
    }
}

/// Every operation, on numbers for which floats are exact.
struct SelfTest;

impl Kernel for SelfTest {
    type Output = [Floats; 7];

    fn run(self, s: impl Simd) -> Self::Output {
        use std::array::from_fn;
        let weights: Bytes = from_fn(|step| from_fn(|i| (step * 101 + i * 37) as u8));
        let nibbles: Nibbles = from_fn(|step| weights[step]);
        let blocks = [3, 89].map(|seed| {
            let codes: [i8; BLOCK] =
                from_fn(|k| ((k * seed + 254) % 255) as i32).map(|n| (n - 127) as i8);
            Block {
                codes,
                scale: 1.0,
                offset: -8 * codes.iter().map(|&n| i32::from(n)).sum::<i32>(),
            }
        });
        let [a, b] = s.dot4(&nibbles, blocks.each_ref());
        let [c, d] = s.dot8(&weights, blocks.each_ref());
        let x = s.widen(&from_fn(|i| f16::from_f32(i as f32 - 6.5)));
        let y = s.sub(s.load(&from_fn(|i| (i * i % 7) as f32)), s.splat(2.0));
        let mixed = s.mul_add(s.add(x, y), y, s.mul(x, x));
        [a, b, c, d, mixed, s.max(x, y), s.min(x, y)].map(|vector| s.floats(vector))
    }
}

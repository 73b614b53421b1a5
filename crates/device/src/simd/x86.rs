//! AVX2, with and without VNNI, and AVX-512 with VNNI.
#![allow(unsafe_code)]

use std::arch::x86_64::*;

use bytemuck::cast;
use half::f16;

use super::{Block, Bytes, Floats, LANES, Nibbles, Simd};

/// For register instructions that `self` proves to be there. None of them touches memory.
macro_rules! proven {
    ($($code:tt)*) => {
        // SAFETY: a value of the implementing type exists only after `detect` found the features.
        unsafe { $($code)* }
    };
}

#[derive(Clone, Copy, Debug)]
pub struct Avx2<const VNNI: bool>(());

impl<const VNNI: bool> Avx2<VNNI> {
    pub fn detect() -> Option<Self> {
        let found = is_x86_feature_detected!("avx2")
            && is_x86_feature_detected!("fma")
            && is_x86_feature_detected!("f16c")
            && (!VNNI || is_x86_feature_detected!("avxvnni"));
        found.then_some(Self(()))
    }
}

#[target_feature(enable = "avx2,fma,f16c")]
fn with_avx2<T>(work: impl FnOnce() -> T) -> T {
    work()
}

#[target_feature(enable = "avx2,fma,f16c,avxvnni")]
fn with_avx_vnni<T>(work: impl FnOnce() -> T) -> T {
    work()
}

#[target_feature(enable = "avx2,fma,f16c,avx512f,avx512bw,avx512vl,avx512vnni")]
fn with_avx512<T>(work: impl FnOnce() -> T) -> T {
    work()
}

/// Four codes as one word.
#[inline(always)]
fn four(row: &Block, index: usize) -> i32 {
    cast(row.codes.as_chunks::<4>().0[index])
}

/// Stops the compiler from reordering a chain of sums into a tree that no longer fits in registers.
#[inline]
#[target_feature(enable = "avx2")]
fn pinned(mut x: __m256i) -> __m256i {
    // SAFETY: it holds no instruction.
    unsafe {
        std::arch::asm!("/* {} */", inout(ymm_reg) x, options(nomem, nostack, preserves_flags))
    };
    x
}

macro_rules! by_halves {
    ($($name:ident($($argument:ident),*) = $instruction:ident;)*) => {$(
        #[inline(always)]
        fn $name(self, $($argument: Self::Vector),*) -> Self::Vector {
            proven!([$instruction($($argument[0]),*), $instruction($($argument[1]),*)])
        }
    )*};
}

impl<const VNNI: bool> Simd for Avx2<VNNI> {
    type Vector = [__m256; 2];

    #[inline(always)]
    fn vectorize<T>(self, work: impl FnOnce() -> T) -> T {
        proven!(if VNNI { with_avx_vnni(work) } else { with_avx2(work) })
    }

    #[inline(always)]
    fn splat(self, x: f32) -> Self::Vector {
        proven!([_mm256_set1_ps(x); 2])
    }

    #[inline(always)]
    fn load(self, x: &Floats) -> Self::Vector {
        cast(*x)
    }

    #[inline(always)]
    fn widen(self, x: &[f16; LANES]) -> Self::Vector {
        let [low, high]: [__m128i; 2] = cast(*x);
        proven!([_mm256_cvtph_ps(low), _mm256_cvtph_ps(high)])
    }

    #[inline(always)]
    fn floats(self, x: Self::Vector) -> Floats {
        cast(x)
    }

    by_halves! {
        add(a, b) = _mm256_add_ps;
        sub(a, b) = _mm256_sub_ps;
        mul(a, b) = _mm256_mul_ps;
        mul_add(a, b, c) = _mm256_fmadd_ps;
        max(a, b) = _mm256_max_ps;
        min(a, b) = _mm256_min_ps;
    }

    /// Without VNNI a whole block is summed in 16 bits: 16 products of 15 and 127 stay in range.
    #[inline(always)]
    fn dot4<const R: usize>(self, weights: &Nibbles, rows: [&Block; R]) -> [Self::Vector; R] {
        let mut out = [self.splat(0.0); R];
        proven! {
            let (mask, mut sums) = (_mm256_set1_epi8(15), [[_mm256_setzero_si256(); 2]; R]);
            for step in 0..8 {
                let mut w: [__m256i; 2] = cast(weights[step / 2]);
                for w in &mut w {
                    *w = _mm256_and_si256(if step % 2 == 0 { *w } else { _mm256_srli_epi16::<4>(*w) }, mask);
                }
                for (sums, row) in sums.iter_mut().zip(rows) {
                    let codes = _mm256_set1_epi32(four(row, step));
                    for (sum, w) in sums.iter_mut().zip(w) {
                        *sum = if VNNI {
                            _mm256_dpbusd_avx_epi32(*sum, w, codes)
                        } else {
                            pinned(_mm256_add_epi16(*sum, _mm256_maddubs_epi16(w, codes)))
                        };
                    }
                }
            }
            for r in 0..R {
                for (out, sum) in out[r].iter_mut().zip(sums[r]) {
                    let wide = if VNNI { sum } else { _mm256_madd_epi16(sum, _mm256_set1_epi16(1)) };
                    *out = _mm256_cvtepi32_ps(_mm256_add_epi32(wide, _mm256_set1_epi32(rows[r].offset)));
                }
            }
        }
        out
    }

    /// `maddubs` saturates on bytes up to 255, so it gets magnitudes and the codes get the signs.
    #[inline(always)]
    fn dot8<const R: usize>(self, weights: &Bytes, rows: [&Block; R]) -> [Self::Vector; R] {
        let mut out = [self.splat(0.0); R];
        proven! {
            let mut sums = [[_mm256_setzero_si256(); 2]; R];
            for (step, bytes) in weights.iter().enumerate() {
                for (half, w) in cast::<_, [__m256i; 2]>(*bytes).into_iter().enumerate() {
                    for (sums, row) in sums.iter_mut().zip(rows) {
                        let codes = _mm256_set1_epi32(four(row, step));
                        sums[half] = if VNNI {
                            let raised = _mm256_xor_si256(w, _mm256_set1_epi8(-128));
                            _mm256_dpbusd_avx_epi32(sums[half], raised, codes)
                        } else {
                            let signed = _mm256_sign_epi8(codes, w);
                            let pairs = _mm256_maddubs_epi16(_mm256_abs_epi8(w), signed);
                            let fours = _mm256_madd_epi16(pairs, _mm256_set1_epi16(1));
                            pinned(_mm256_add_epi32(sums[half], fours))
                        };
                    }
                }
            }
            for r in 0..R {
                let offset = _mm256_set1_epi32(if VNNI { 16 * rows[r].offset } else { 0 });
                for (out, sum) in out[r].iter_mut().zip(sums[r]) {
                    *out = _mm256_cvtepi32_ps(_mm256_add_epi32(sum, offset));
                }
            }
        }
        out
    }

    #[inline(always)]
    fn prefetch(self, address: *const u8) {
        proven!(_mm_prefetch::<_MM_HINT_T0>(address.cast()))
    }
}

#[derive(Clone, Copy, Debug)]
pub struct Avx512(());

impl Avx512 {
    pub fn detect() -> Option<Self> {
        let found = Avx2::<false>::detect().is_some()
            && is_x86_feature_detected!("avx512f")
            && is_x86_feature_detected!("avx512bw")
            && is_x86_feature_detected!("avx512vl")
            && is_x86_feature_detected!("avx512vnni");
        found.then_some(Self(()))
    }

    /// `weights` are unsigned, having been raised by `8 * raised`. Two chains hide the latency.
    #[inline(always)]
    fn dot<const R: usize>(
        self,
        weights: [__m512i; 8],
        raised: i32,
        rows: [&Block; R],
    ) -> [__m512; R] {
        let mut out = [self.splat(0.0); R];
        for (out, row) in out.iter_mut().zip(rows) {
            proven! {
                let mut sums = [_mm512_set1_epi32(raised * row.offset), _mm512_setzero_si512()];
                for (step, w) in weights.into_iter().enumerate() {
                    let codes = _mm512_set1_epi32(four(row, step));
                    sums[step % 2] = _mm512_dpbusd_epi32(sums[step % 2], w, codes);
                }
                *out = _mm512_cvtepi32_ps(_mm512_add_epi32(sums[0], sums[1]));
            }
        }
        out
    }
}

macro_rules! whole {
    ($($name:ident($($argument:ident),*) = $instruction:ident;)*) => {$(
        #[inline(always)]
        fn $name(self, $($argument: __m512),*) -> __m512 {
            proven!($instruction($($argument),*))
        }
    )*};
}

impl Simd for Avx512 {
    type Vector = __m512;
    const ROWS: usize = 12;

    #[inline(always)]
    fn vectorize<T>(self, work: impl FnOnce() -> T) -> T {
        proven!(with_avx512(work))
    }

    #[inline(always)]
    fn splat(self, x: f32) -> __m512 {
        proven!(_mm512_set1_ps(x))
    }

    #[inline(always)]
    fn load(self, x: &Floats) -> __m512 {
        cast(*x)
    }

    #[inline(always)]
    fn widen(self, x: &[f16; LANES]) -> __m512 {
        proven!(_mm512_cvtph_ps(cast(*x)))
    }

    #[inline(always)]
    fn floats(self, x: __m512) -> Floats {
        cast(x)
    }

    whole! {
        add(a, b) = _mm512_add_ps;
        sub(a, b) = _mm512_sub_ps;
        mul(a, b) = _mm512_mul_ps;
        mul_add(a, b, c) = _mm512_fmadd_ps;
        max(a, b) = _mm512_max_ps;
        min(a, b) = _mm512_min_ps;
    }

    #[inline(always)]
    fn dot4<const R: usize>(self, weights: &Nibbles, rows: [&Block; R]) -> [__m512; R] {
        let mut unpacked = [cast(weights[0]); 8];
        for (step, w) in unpacked.iter_mut().enumerate() {
            let both = cast(weights[step / 2]);
            proven! {
                let shifted = if step % 2 == 0 { both } else { _mm512_srli_epi16::<4>(both) };
                *w = _mm512_and_si512(shifted, _mm512_set1_epi8(15));
            }
        }
        self.dot(unpacked, 1, rows)
    }

    #[inline(always)]
    fn dot8<const R: usize>(self, weights: &Bytes, rows: [&Block; R]) -> [__m512; R] {
        let mut raised: [__m512i; 8] = cast(*weights);
        for w in &mut raised {
            *w = proven!(_mm512_xor_si512(*w, _mm512_set1_epi8(-128)));
        }
        self.dot(raised, 16, rows)
    }

    #[inline(always)]
    fn prefetch(self, address: *const u8) {
        proven!(_mm_prefetch::<_MM_HINT_T0>(address.cast()))
    }
}

//! NEON, with and without the dot-product instructions.
#![allow(unsafe_code)]

use std::arch::aarch64::*;
use std::arch::{asm, is_aarch64_feature_detected};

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
pub struct Neon<const DOT: bool>(());

#[target_feature(enable = "neon,dotprod")]
fn with_dot<T>(work: impl FnOnce() -> T) -> T {
    work()
}

/// Adds to four columns' sums their products with 16 codes. The intrinsic isn't stable.
#[inline]
#[target_feature(enable = "neon,dotprod")]
fn signed_dot(mut sums: int32x4_t, weights: &[int8x16_t], codes: int8x16_t) -> int32x4_t {
    // SAFETY: it only computes on registers.
    unsafe {
        asm!(
            "sdot {sums:v}.4s, {0:v}.16b, {codes:v}.4b[0]",
            "sdot {sums:v}.4s, {1:v}.16b, {codes:v}.4b[1]",
            "sdot {sums:v}.4s, {2:v}.16b, {codes:v}.4b[2]",
            "sdot {sums:v}.4s, {3:v}.16b, {codes:v}.4b[3]",
            in(vreg) weights[0], in(vreg) weights[1], in(vreg) weights[2], in(vreg) weights[3],
            sums = inout(vreg) sums, codes = in(vreg) codes,
            options(pure, nomem, nostack, preserves_flags),
        );
    }
    sums
}

impl<const DOT: bool> Neon<DOT> {
    pub fn detect() -> Option<Self> {
        let found = is_aarch64_feature_detected!("neon")
            && (!DOT || is_aarch64_feature_detected!("dotprod"));
        found.then_some(Self(()))
    }

    /// Four columns of one row. `CHAIN` products are known to sum within 16 bits.
    #[inline(always)]
    fn quarter<const CHAIN: usize>(
        self,
        weights: &[int8x16_t; 8],
        row: &Block,
        start: i32,
    ) -> float32x4_t {
        proven! {
            let start = vdupq_n_s32(start);
            if DOT {
                let [first, second]: [int8x16_t; 2] = cast(row.codes);
                let sums = signed_dot(start, &weights[..4], first);
                return vcvtq_f32_s32(signed_dot(sums, &weights[4..], second));
            }
            let (fours, mut wide): ([i32; 8], _) = (cast(row.codes), [vdupq_n_s32(0); 2]);
            for first in (0..8).step_by(CHAIN) {
                let [mut low, mut high] = [vdupq_n_s16(0); 2];
                for step in first..first + CHAIN {
                    let codes = vreinterpretq_s8_s32(vdupq_n_s32(fours[step]));
                    low = vmlal_s8(low, vget_low_s8(weights[step]), vget_low_s8(codes));
                    high = vmlal_high_s8(high, weights[step], codes);
                }
                wide = [vpadalq_s16(wide[0], low), vpadalq_s16(wide[1], high)];
            }
            vcvtq_f32_s32(vaddq_s32(start, vpaddq_s32(wide[0], wide[1])))
        }
    }
}

macro_rules! by_quarters {
    ($($name:ident = $instruction:ident;)*) => {$(
        #[inline(always)]
        fn $name(self, mut a: Self::Vector, b: Self::Vector) -> Self::Vector {
            for (a, b) in a.iter_mut().zip(b) {
                *a = proven!($instruction(*a, b));
            }
            a
        }
    )*};
}

impl<const DOT: bool> Simd for Neon<DOT> {
    type Vector = [float32x4_t; 4];

    #[inline(never)]
    fn vectorize<T>(self, work: impl FnOnce() -> T) -> T {
        if DOT { proven!(with_dot(work)) } else { work() }
    }

    #[inline(always)]
    fn splat(self, x: f32) -> Self::Vector {
        proven!([vdupq_n_f32(x); 4])
    }

    #[inline(always)]
    fn load(self, x: &Floats) -> Self::Vector {
        cast(*x)
    }

    #[inline(always)]
    fn widen(self, x: &[f16; LANES]) -> Self::Vector {
        let mut out = self.splat(0.0);
        for (out, halves) in out.iter_mut().zip(cast::<_, [uint16x4_t; 4]>(*x)) {
            proven!(asm!(
                "fcvtl {:v}.4s, {:v}.4h", out(vreg) *out, in(vreg) halves,
                options(pure, nomem, nostack, preserves_flags),
            ));
        }
        out
    }

    #[inline(always)]
    fn floats(self, x: Self::Vector) -> Floats {
        cast(x)
    }

    by_quarters! {
        add = vaddq_f32;
        sub = vsubq_f32;
        mul = vmulq_f32;
        max = vmaxq_f32;
        min = vminq_f32;
    }

    #[inline(always)]
    fn mul_add(self, a: Self::Vector, b: Self::Vector, mut c: Self::Vector) -> Self::Vector {
        for (quarter, c) in c.iter_mut().enumerate() {
            *c = proven!(vfmaq_f32(*c, a[quarter], b[quarter]));
        }
        c
    }

    #[inline(always)]
    fn dot4<const R: usize>(self, weights: &Nibbles, rows: [&Block; R]) -> [Self::Vector; R] {
        let (packed, mut out): ([[uint8x16_t; 4]; 4], _) = (cast(*weights), [self.splat(0.0); R]);
        for quarter in 0..4 {
            let mut unpacked = [cast([0_u8; 16]); 8];
            for (step, w) in unpacked.iter_mut().enumerate() {
                let both = packed[step / 2][quarter];
                *w = cast(proven!(if step % 2 == 0 {
                    vandq_u8(both, vdupq_n_u8(15))
                } else {
                    vshrq_n_u8::<4>(both)
                }));
            }
            for (out, row) in out.iter_mut().zip(rows) {
                out[quarter] = self.quarter::<8>(&unpacked, row, row.offset);
            }
        }
        out
    }

    #[inline(always)]
    fn dot8<const R: usize>(self, weights: &Bytes, rows: [&Block; R]) -> [Self::Vector; R] {
        let (all, mut out): ([[int8x16_t; 4]; 8], _) = (cast(*weights), [self.splat(0.0); R]);
        for quarter in 0..4 {
            let weights = std::array::from_fn(|step| all[step][quarter]);
            for (out, row) in out.iter_mut().zip(rows) {
                out[quarter] = self.quarter::<2>(&weights, row, 0);
            }
        }
        out
    }

    #[inline(always)]
    fn prefetch(self, address: *const u8) {
        proven!(
            asm!("prfm pldl1keep, [{}]", in(reg) address, options(readonly, nostack, preserves_flags))
        )
    }
}

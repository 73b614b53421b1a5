//! Functions without branches or calls, so that a loop over them vectorizes.

use std::f32::consts::{FRAC_2_SQRT_PI, LOG2_E};

use super::{LANES, Simd};

/// Adding this leaves a float's nearest integer in its low bits.
pub const ROUNDER: f32 = 12_582_912.0;

#[inline(always)]
fn mul_add<S: Simd>(a: f32, b: f32, c: f32) -> f32 {
    if S::HAS_FMA { a.mul_add(b, c) } else { a * b + c }
}

/// The highest power comes first.
#[inline(always)]
fn polynomial<S: Simd, const N: usize>(x: f32, coefficients: [f32; N]) -> f32 {
    let mut sum = coefficients[0];
    for &coefficient in &coefficients[1..] {
        sum = mul_add::<S>(sum, x, coefficient);
    }
    sum
}

/// Results that would be subnormal are zero, since those are slow to compute with.
#[inline(always)]
pub fn exp<S: Simd>(x: f32) -> f32 {
    const TAYLOR: [f32; 8] = [1. / 5040., 1. / 720., 1. / 120., 1. / 24., 1. / 6., 0.5, 1., 1.];
    let clamped = x.clamp(-86.0, 89.0);
    let shifted = mul_add::<S>(clamped, LOG2_E, ROUNDER);
    let n = shifted - ROUNDER;
    // ln 2 in two parts, of which the first has few enough bits for an exact product.
    let rest = mul_add::<S>(n, 2.121_944_4e-4, mul_add::<S>(n, -355.0 / 512.0, clamped));
    let half_power = f32::from_bits(shifted.to_bits().wrapping_add(126) << 23);
    if x < -86.0 { 0.0 } else { polynomial::<S, 8>(rest, TAYLOR) * half_power * 2.0 }
}

#[inline(always)]
pub fn sigmoid<S: Simd>(x: f32) -> f32 {
    1.0 / (1.0 + exp::<S>(-x))
}

#[inline(always)]
pub fn tanh<S: Simd>(x: f32) -> f32 {
    let near = x * polynomial::<S, 5>(x * x, [62. / 2835., -17. / 315., 2. / 15., -1. / 3., 1.]);
    let far = (1.0 - 2.0 / (exp::<S>(2.0 * x.abs()) + 1.0)).copysign(x);
    if x.abs() < 0.3 { near } else { far }
}

/// Far from zero, formula 7.1.26 of Abramowitz and Stegun.
#[inline(always)]
pub fn erf<S: Simd>(x: f32) -> f32 {
    const TAYLOR: [f32; 6] = [-1. / 1320., 1. / 216., -1. / 42., 0.1, -1. / 3., 1.];
    const TAIL: [f32; 5] = [1.061_405_4, -1.453_152, 1.421_413_8, -0.284_496_72, 0.254_829_6];
    let near = FRAC_2_SQRT_PI * x * polynomial::<S, 6>(x * x, TAYLOR);
    let t = 1.0 / mul_add::<S>(x.abs(), 0.327_591_1, 1.0);
    let far = (1.0 - t * polynomial::<S, 5>(t, TAIL) * exp::<S>(-x * x)).copysign(x);
    if x.abs() < 0.5 { near } else { far }
}

/// Keeps a NaN of either side, as NumPy does.
#[inline(always)]
pub fn max(a: f32, b: f32) -> f32 {
    if a > b || a.is_nan() { a } else { b }
}

/// Folds `term` of each value, in as many chains as there are lanes.
#[inline(always)]
pub fn fold(
    values: &[f32],
    start: f32,
    term: impl Fn(f32) -> f32,
    join: impl Fn(f32, f32) -> f32,
) -> f32 {
    let ((chunks, rest), mut lanes) = (values.as_chunks::<LANES>(), [start; LANES]);
    for chunk in chunks {
        for (lane, &x) in lanes.iter_mut().zip(chunk) {
            *lane = join(*lane, term(x));
        }
    }
    // Unless it is hidden, this scalar ending makes the compiler give up on the loop above.
    let lanes = std::hint::black_box(lanes);
    lanes.into_iter().chain(rest.iter().map(|&x| term(x))).fold(start, join)
}

/// Sums in pieces, so that the rounding error of a long row stays small.
#[inline(always)]
pub fn sum(values: &[f32], term: impl Fn(f32) -> f32) -> f32 {
    let mut total = 0.0;
    for piece in values.chunks(4096) {
        total += f64::from(fold(piece, 0.0, &term, |a, b| a + b));
    }
    total as f32
}

/// Replaces scores by their exponentials, less the largest. Returns that score, and the new sum.
#[inline(always)]
pub fn exponentiate<S: Simd>(scores: &mut [f32]) -> (f32, f32) {
    let peak = fold(scores, f32::NEG_INFINITY, |x| x, |a, b| if a > b { a } else { b });
    for score in scores.iter_mut() {
        *score = exp::<S>(*score - peak);
    }
    (peak, sum(scores, |x| x))
}

//! Plain loops, for any processor. They also define what the other instruction sets must give.

use std::array::from_fn;

use half::f16;

use super::{Block, Bytes, Floats, LANES, Nibbles, Simd};

#[derive(Clone, Copy, Debug)]
pub struct Portable;

macro_rules! lanewise {
    ($($name:ident($a:ident, $b:ident) = $value:expr;)*) => {$(
        #[inline(always)]
        fn $name(self, a: Floats, b: Floats) -> Floats {
            from_fn(|lane| {
                let ($a, $b) = (a[lane], b[lane]);
                $value
            })
        }
    )*};
}

/// Sums each column's four products.
#[inline(always)]
fn columns(products: [i32; 4 * LANES], offset: i32) -> Floats {
    from_fn(|column| (products[4 * column..][..4].iter().sum::<i32>() + offset) as f32)
}

impl Simd for Portable {
    type Vector = Floats;
    const ROWS: usize = 2;
    const HAS_FMA: bool = false;

    #[inline(never)]
    fn vectorize<T>(self, work: impl FnOnce() -> T) -> T {
        work()
    }

    #[inline(always)]
    fn splat(self, x: f32) -> Floats {
        [x; LANES]
    }

    #[inline(always)]
    fn load(self, x: &Floats) -> Floats {
        *x
    }

    fn widen(self, x: &[f16; LANES]) -> Floats {
        x.map(f16::to_f32_const)
    }

    #[inline(always)]
    fn floats(self, x: Floats) -> Floats {
        x
    }

    lanewise! {
        add(a, b) = a + b;
        sub(a, b) = a - b;
        mul(a, b) = a * b;
        max(a, b) = if a > b { a } else { b };
        min(a, b) = if a < b { a } else { b };
    }

    #[inline(always)]
    fn mul_add(self, a: Floats, b: Floats, c: Floats) -> Floats {
        self.add(self.mul(a, b), c)
    }

    fn dot4<const R: usize>(self, weights: &Nibbles, rows: [&Block; R]) -> [Floats; R] {
        rows.map(|row| {
            let mut products = [0_i16; 4 * LANES];
            for (bytes, codes) in weights.iter().zip(row.codes.as_chunks::<8>().0) {
                for (i, (sum, byte)) in products.iter_mut().zip(bytes).enumerate() {
                    *sum += i16::from(byte & 15) * i16::from(codes[i % 4])
                        + i16::from(byte >> 4) * i16::from(codes[4 + i % 4]);
                }
            }
            columns(products.map(i32::from), row.offset)
        })
    }

    fn dot8<const R: usize>(self, weights: &Bytes, rows: [&Block; R]) -> [Floats; R] {
        rows.map(|row| {
            let mut products = [0; 4 * LANES];
            for (bytes, codes) in weights.iter().zip(row.codes.as_chunks::<4>().0) {
                for (i, (sum, &byte)) in products.iter_mut().zip(bytes).enumerate() {
                    *sum += i32::from(i16::from(byte as i8) * i16::from(codes[i % 4]));
                }
            }
            columns(products, 0)
        })
    }
}

//! Sums of products in 64 bits. Words are taken in pairs, so that widening needs no shuffle.

use bytemuck::{cast_slice, cast_slice_mut};

use crate::ckks::modulus::{Modulus, PRODUCTS_PER_FOLD, below};

const LOW: u64 = 0xffff_ffff;

/// With the constants of Montgomery's reduction.
#[derive(Clone, Copy)]
pub struct Reducer {
    modulus: Modulus,
    negated_inverse: u32,
    word: u32,
    double_word: u32,
}

impl Reducer {
    pub fn new(modulus: Modulus) -> Self {
        let newton = |x: u32, _| x.wrapping_mul(2_u32.wrapping_sub(modulus.prime.wrapping_mul(x)));
        let word = modulus.reduce(1 << 32);
        let negated_inverse = (0..5).fold(1, newton).wrapping_neg();
        Self { modulus, negated_inverse, word, double_word: modulus.mul(word, word) }
    }

    /// To below three times the prime.
    #[inline(always)]
    fn lazily(self, x: u64) -> u64 {
        let raised = (x >> 32) * u64::from(self.double_word) + (x & LOW) * u64::from(self.word);
        let multiple = ((raised & LOW) * u64::from(self.negated_inverse)) & LOW;
        (raised + multiple * u64::from(self.modulus.prime)) >> 32
    }
}

pub struct Sums {
    even: Vec<u64>,
    odd: Vec<u64>,
    products: usize,
    reducer: Reducer,
}

#[inline(always)]
fn pairs(words: &[u32]) -> impl Iterator<Item = u64> {
    cast_slice::<u32, [u8; 8]>(words).iter().map(|&pair| u64::from_ne_bytes(pair))
}

impl Sums {
    pub fn new(width: usize, modulus: Modulus) -> Self {
        let zeros = vec![0; width / 2];
        Self { even: zeros.clone(), odd: zeros, products: 0, reducer: Reducer::new(modulus) }
    }

    #[inline(always)]
    fn add(&mut self, left: &[u32], right: impl Iterator<Item = u64>) {
        if self.products == PRODUCTS_PER_FOLD {
            let modulus = self.reducer.modulus;
            for sums in [&mut self.even, &mut self.odd] {
                sums.iter_mut().for_each(|sum| *sum = modulus.fold(*sum));
            }
            self.products = 0;
        }
        self.products += 1;
        for (((even, odd), a), b) in
            self.even.iter_mut().zip(&mut self.odd).zip(pairs(left)).zip(right)
        {
            *even = even.wrapping_add((a & LOW) * (b & LOW));
            *odd = odd.wrapping_add((a >> 32) * (b >> 32));
        }
    }

    #[inline(always)]
    pub fn add_products(&mut self, left: &[u32], right: &[u32]) {
        self.add(left, pairs(right));
    }

    #[inline(always)]
    pub fn add_multiples(&mut self, words: &[u32], factor: u32) {
        let both = u64::from(factor) << 32 | u64::from(factor);
        self.add(words, (0..words.len() / 2).map(|_| both));
    }

    /// Writes the residues, and starts again from zero.
    #[inline(always)]
    pub fn take(&mut self, out: &mut [u32]) {
        let (reducer, prime) = (self.reducer, self.reducer.modulus.prime);
        for ((even, odd), pair) in
            self.even.iter_mut().zip(&mut self.odd).zip(cast_slice_mut::<u32, [u8; 8]>(out))
        {
            *pair = (reducer.lazily(*even) | reducer.lazily(*odd) << 32).to_ne_bytes();
            (*even, *odd) = (0, 0);
        }
        out.iter_mut().for_each(|x| *x = below(below(*x, 2 * prime), prime));
        self.products = 0;
    }
}

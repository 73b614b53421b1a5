//! Arithmetic modulo one prime, without branches, so that loops over it vectorize.

/// A fixed multiplier with its quotient by the prime, as in Shoup's method.
#[derive(Clone, Copy)]
pub struct Factor {
    pub value: u32,
    pub quotient: u32,
}

#[derive(Clone, Copy)]
pub struct Modulus {
    pub prime: u32,
    one: Factor,
    word: Factor,
}

/// This many products fit in 64 bits on top of a folded sum.
pub const PRODUCTS_PER_FOLD: usize = 8;

/// Subtracts `bound` if that leaves no less than zero.
#[inline(always)]
pub fn below(x: u32, bound: u32) -> u32 {
    x.min(x.wrapping_sub(bound))
}

impl Modulus {
    pub fn new(prime: u32) -> Self {
        let factor = |value: u64| Factor {
            value: value as u32,
            quotient: ((value << 32) / u64::from(prime)) as u32,
        };
        Self { prime, one: factor(1), word: factor((1 << 32) % u64::from(prime)) }
    }

    pub fn factor(self, value: u32) -> Factor {
        Factor { value, quotient: ((u64::from(value) << 32) / u64::from(self.prime)) as u32 }
    }

    /// Of any `x`, to below twice the prime.
    #[inline(always)]
    pub fn times_lazily(self, x: u32, by: Factor) -> u32 {
        let multiple = ((u64::from(x) * u64::from(by.quotient)) >> 32) as u32;
        x.wrapping_mul(by.value).wrapping_sub(multiple.wrapping_mul(self.prime))
    }

    #[inline(always)]
    pub fn times(self, x: u32, by: Factor) -> u32 {
        below(self.times_lazily(x, by), self.prime)
    }

    #[inline(always)]
    pub fn add(self, a: u32, b: u32) -> u32 {
        below(a.wrapping_add(b), self.prime)
    }

    #[inline(always)]
    pub fn sub(self, a: u32, b: u32) -> u32 {
        self.add(a, self.prime.wrapping_sub(b))
    }

    /// To the same residue, below 2^62 + 2^32.
    #[inline(always)]
    pub fn fold(self, x: u64) -> u64 {
        (x >> 32) * u64::from(self.word.value) + (x & 0xffff_ffff)
    }

    #[inline(always)]
    pub fn reduce(self, x: u64) -> u32 {
        self.add(self.times((x >> 32) as u32, self.word), self.times(x as u32, self.one))
    }

    #[inline(always)]
    pub fn reduce_signed(self, x: i64) -> u32 {
        let magnitude = self.reduce(x.unsigned_abs());
        if x < 0 { self.sub(0, magnitude) } else { magnitude }
    }

    /// Of as many integers as `out` has room for. Small ones take a third of the work.
    #[inline(always)]
    pub fn residues(self, integers: &[i64], out: &mut [u32]) {
        let (integers, offset) = (&integers[..out.len()], (1 << 31) / self.prime * self.prime);
        let shifted = |x: i64| x.wrapping_add(offset.into()) as u64;
        if integers.iter().fold(0, |high, &x| high | shifted(x)) >> 32 == 0 {
            for (out, &x) in out.iter_mut().zip(integers) {
                *out = self.times(shifted(x) as u32, self.one);
            }
        } else {
            out.iter_mut().zip(integers).for_each(|(out, &x)| *out = self.reduce_signed(x));
        }
    }

    /// Of a residue modulo `other`, taken between minus and plus half of that.
    #[inline(always)]
    pub fn adopt(self, x: u32, other: u32) -> u32 {
        let excess = if x > other / 2 { self.times(other, self.one) } else { 0 };
        self.sub(self.times(x, self.one), excess)
    }

    #[inline(always)]
    pub fn mul(self, a: u32, b: u32) -> u32 {
        self.reduce(u64::from(a) * u64::from(b))
    }

    pub fn power(self, base: u32, exponent: u32) -> u32 {
        (0..32).rev().fold(1, |x, bit| {
            self.mul(self.mul(x, x), if exponent >> bit & 1 == 1 { base } else { 1 })
        })
    }

    pub fn inverse(self, x: u32) -> u32 {
        self.power(x, self.prime - 2)
    }
}

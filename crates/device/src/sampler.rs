//! Picks the next token. Python and the runner share it, so a seed gives the same text in both.

use crate::error::{Error, Result};
use crate::simd::{InstructionSet, Kernel, Simd, math};

pub struct Sampler {
    temperature: f32,
    top_p: f32,
    state: u64,
    weights: Vec<f32>,
    candidates: Vec<(f32, usize)>,
}

impl Sampler {
    pub fn new(temperature: f32, top_p: f32, seed: u64) -> Result<Self> {
        if !(temperature.is_finite() && temperature >= 0.0) {
            return Err(Error::Input(format!(
                "temperature must be 0 or more; it is {temperature}"
            )));
        }
        if !(top_p > 0.0 && top_p <= 1.0) {
            return Err(Error::Input(format!(
                "top_p must be above 0 and at most 1; it is {top_p}"
            )));
        }
        Ok(Self { temperature, top_p, state: seed, weights: Vec::new(), candidates: Vec::new() })
    }

    /// From 0 up to 1, by SplitMix64.
    fn uniform(&mut self) -> f64 {
        self.state = self.state.wrapping_add(0x9e37_79b9_7f4a_7c15);
        let mut z = (self.state ^ self.state >> 30).wrapping_mul(0xbf58_476d_1ce4_e5b9);
        z = (z ^ z >> 27).wrapping_mul(0x94d0_49bb_1331_11eb);
        ((z ^ z >> 31) >> 11) as f64 / (1_u64 << 53) as f64
    }

    pub fn pick(&mut self, logits: &[f32]) -> Result<usize> {
        let weigh = Weigh { logits, temperature: self.temperature, weights: &mut self.weights };
        let (peak, total) = InstructionSet::available()[0].run(weigh);
        if !peak.is_finite() {
            return Err(Error::Input(
                "the model's scores are not finite; check its weights".into(),
            ));
        }
        if self.temperature == 0.0 {
            return Ok(logits.iter().position(|&x| x == peak).unwrap_or(0));
        }
        // Tokens that are each this unlikely can't add up to what `top_p` leaves out.
        let least = (1.0 - self.top_p) * total / logits.len() as f32;
        self.candidates.clear();
        self.candidates
            .extend(self.weights.iter().copied().zip(0..).filter(|&(weight, _)| weight >= least));
        if self.top_p < 1.0 {
            self.candidates.sort_unstable_by(|a, b| b.0.total_cmp(&a.0).then(a.1.cmp(&b.1)));
        }
        let (_, kept) = self.reach(f64::from(self.top_p * total));
        let chosen = self.uniform() * kept;
        Ok(self.reach(chosen).0)
    }

    /// The candidate at which the running sum of weights reaches `goal`, and that sum.
    fn reach(&self, goal: f64) -> (usize, f64) {
        let mut reached = (0, 0.0);
        for &(weight, token) in self.candidates.iter().filter(|candidate| candidate.0 > 0.0) {
            reached = (token, reached.1 + f64::from(weight));
            if reached.1 >= goal {
                break;
            }
        }
        reached
    }
}

struct Weigh<'a> {
    logits: &'a [f32],
    temperature: f32,
    weights: &'a mut Vec<f32>,
}

impl Weigh<'_> {
    #[inline(always)]
    fn apply<S: Simd>(self, _: S) -> (f32, f32) {
        let peak = math::fold(self.logits, f32::NEG_INFINITY, |x| x, math::max);
        if self.temperature == 0.0 {
            return (peak, 1.0);
        }
        self.weights.resize(self.logits.len(), 0.0);
        for (weight, x) in self.weights.iter_mut().zip(self.logits) {
            *weight = math::exp::<S>((x - peak) / self.temperature);
        }
        (peak, math::sum(self.weights, |x| x))
    }
}

impl Kernel for Weigh<'_> {
    /// The highest score, and the sum of the weights.
    type Output = (f32, f32);

    fn run(self, s: impl Simd) -> (f32, f32) {
        s.vectorize(
            #[inline(always)]
            || self.apply(s),
        )
    }
}

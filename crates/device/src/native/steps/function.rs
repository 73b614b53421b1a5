//! The graph's elementwise functions, on single numbers, as NumPy defines them.

use serde::Deserialize;

#[derive(Clone, Copy, Deserialize, PartialEq)]
#[serde(rename_all = "snake_case")]
#[rustfmt::skip]
pub enum Function {
    Abs, Acos, Acosh, Asin, Asinh, Atan, Atanh, BitwiseNot, Cast, Ceil, Cos, Cosh, Erf, Exp, Expm1,
    Floor, IsNan, Log, Log1p, Neg, Not, Relu, Round, Sigmoid, Sign, Sin, Sinh, Softplus, Sqrt, Tan,
    Tanh, Whole,
    Add, And, BitwiseAnd, BitwiseOr, BitwiseXor, Div, Equal, Fmod, Greater, GreaterOrEqual, Max,
    Min, Mod, Mul, Or, Pow, ShiftLeft, ShiftRight, Sub, Xor,
    Where,
}

/// Any element, without loss.
#[derive(Clone, Copy)]
pub enum Number {
    Whole(i128),
    Real(f64),
}

impl Number {
    pub fn real(self) -> f64 {
        match self {
            Self::Whole(n) => n as f64,
            Self::Real(x) => x,
        }
    }

    /// To be cut to the width of a type, which wraps it around.
    pub fn whole(self) -> i128 {
        match self {
            Self::Whole(n) => n,
            Self::Real(x) => x as i128,
        }
    }
}

impl Function {
    /// Operands that the function doesn't take are ignored.
    pub fn apply(self, [a, b, c]: [Number; 3]) -> Number {
        let exact = match (self, a, b) {
            (Self::Where, ..) => return if a.real() != 0.0 { b } else { c },
            (_, Number::Whole(a), Number::Whole(b)) => self.on_integers(a, b),
            _ => None,
        };
        exact.map_or_else(|| Number::Real(self.on_reals(a.real(), b.real())), Number::Whole)
    }

    fn on_integers(self, a: i128, b: i128) -> Option<i128> {
        let remainder = || a.checked_rem(b).unwrap_or(0);
        Some(match self {
            Self::Cast | Self::Ceil | Self::Floor | Self::Round | Self::Whole => a,
            Self::Abs => a.wrapping_abs(),
            Self::Neg => a.wrapping_neg(),
            Self::Relu => a.max(0),
            Self::BitwiseNot => !a,
            Self::BitwiseAnd => a & b,
            Self::BitwiseOr => a | b,
            Self::BitwiseXor => a ^ b,
            Self::Add => a.wrapping_add(b),
            Self::Sub => a.wrapping_sub(b),
            Self::Mul => a.wrapping_mul(b),
            Self::Div => a.checked_div(b).unwrap_or(0),
            Self::Fmod => remainder(),
            Self::Mod if remainder() != 0 && (a < 0) != (b < 0) => remainder() + b,
            Self::Mod => remainder(),
            Self::Equal => (a == b).into(),
            Self::Greater => (a > b).into(),
            Self::GreaterOrEqual => (a >= b).into(),
            Self::Max => a.max(b),
            Self::Min => a.min(b),
            Self::ShiftLeft => a << (b as u128).min(127),
            Self::ShiftRight => a >> (b as u128).min(127),
            _ => return None,
        })
    }

    pub fn on_reals(self, a: f64, b: f64) -> f64 {
        match self {
            Self::Abs => a.abs(),
            Self::Acos => a.acos(),
            Self::Acosh => libm::acosh(a),
            Self::Asin => a.asin(),
            Self::Asinh => libm::asinh(a),
            Self::Atan => a.atan(),
            Self::Atanh => libm::atanh(a),
            Self::Cast => a,
            Self::Ceil => a.ceil(),
            Self::Cos => a.cos(),
            Self::Cosh => a.cosh(),
            Self::Erf => libm::erf(a),
            Self::Exp => a.exp(),
            Self::Expm1 => a.exp_m1(),
            Self::Floor => a.floor(),
            Self::IsNan => a.is_nan().into(),
            Self::Log => a.ln(),
            Self::Log1p => a.ln_1p(),
            Self::Neg => -a,
            Self::Not => (a == 0.0).into(),
            Self::Relu => Self::Max.on_reals(a, 0.0),
            Self::Round | Self::Whole => a.round_ties_even(),
            Self::Sigmoid => 1.0 / (1.0 + (-a).exp()),
            Self::Sign if a == 0.0 => 0.0,
            Self::Sign => a.signum(),
            Self::Sin => a.sin(),
            Self::Sinh => a.sinh(),
            Self::Softplus => a.max(0.0) + (-a.abs()).exp().ln_1p(),
            Self::Sqrt => a.sqrt(),
            Self::Tan => a.tan(),
            Self::Tanh => a.tanh(),
            Self::Add => a + b,
            Self::And => (a != 0.0 && b != 0.0).into(),
            Self::Div => a / b,
            Self::Equal => (a == b).into(),
            Self::Fmod => a % b,
            Self::Greater => (a > b).into(),
            Self::GreaterOrEqual => (a >= b).into(),
            Self::Max | Self::Min if a.is_nan() || b.is_nan() => f64::NAN,
            Self::Max => a.max(b),
            Self::Min => a.min(b),
            Self::Mod if a % b != 0.0 && (a < 0.0) != (b < 0.0) => a % b + b,
            Self::Mod => a % b,
            Self::Mul => a * b,
            Self::Or => (a != 0.0 || b != 0.0).into(),
            Self::Pow => a.powf(b),
            Self::Sub => a - b,
            Self::Xor => ((a != 0.0) != (b != 0.0)).into(),
            Self::BitwiseNot
            | Self::BitwiseAnd
            | Self::BitwiseOr
            | Self::BitwiseXor
            | Self::ShiftLeft
            | Self::ShiftRight
            | Self::Where => f64::NAN,
        }
    }
}

//! NumPy's .npy files, of any number type, byte order and axis order.
//!
//! The `npyz` crate would trust a header's sizes when it allocates, and reads one type at a time.

use std::fmt;
use std::io::{self, Write};

use half::f16;
use hushnet_device::DType::{self, *};

const MAGIC: &[u8] = b"\x93NUMPY";
const CODES: [(&str, DType); 12] = [
    ("b1", Bool),
    ("i1", Int8),
    ("i2", Int16),
    ("i4", Int32),
    ("i8", Int64),
    ("u1", Uint8),
    ("u2", Uint16),
    ("u4", Uint32),
    ("u8", Uint64),
    ("f2", Float16),
    ("f4", Float32),
    ("f8", Float64),
];

pub struct Array<'a> {
    pub dtype: DType,
    pub shape: Vec<usize>,
    is_big_endian: bool,
    is_fortran: bool,
    data: &'a [u8],
}

#[derive(Clone, Copy)]
pub enum Value {
    Whole(i128),
    Real(f64),
}

impl fmt::Display for Value {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        match *self {
            Self::Whole(n) => write!(out, "{n}"),
            Self::Real(x) if f64::from(x as f32) == x => write!(out, "{:?}", x as f32),
            Self::Real(x) => write!(out, "{x:?}"),
        }
    }
}

/// What follows a key in the header, which is a Python dictionary.
fn field<'a>(header: &'a str, key: &str) -> Option<&'a str> {
    header.split_once(&format!("'{key}':")).map(|(_, rest)| rest)
}

fn decode(dtype: DType, bits: u64) -> Value {
    let unused = 64 - 8 * dtype.size();
    match dtype {
        Float16 => Value::Real(f16::from_bits(bits as u16).into()),
        Float32 => Value::Real(f32::from_bits(bits as u32).into()),
        Float64 => Value::Real(f64::from_bits(bits)),
        Int8 | Int16 | Int32 | Int64 => Value::Whole(((bits << unused) as i64 >> unused).into()),
        Bool => Value::Whole((bits != 0).into()),
        _ => Value::Whole((bits << unused >> unused).into()),
    }
}

/// None unless the type holds the value: exactly, or for floats as a finite number.
fn encode(dtype: DType, value: Value) -> Option<u64> {
    let (real, whole) = match value {
        Value::Whole(n) => (n as f64, Some(n)),
        Value::Real(x) => (x, (x.fract() == 0.0).then_some(x as i128)),
    };
    let bits = match dtype {
        Float16 => f16::from_f64(real).to_bits().into(),
        Float32 => (real as f32).to_bits().into(),
        Float64 => real.to_bits(),
        _ => whole? as u64,
    };
    match decode(dtype, bits) {
        Value::Real(x) => x.is_finite().then_some(bits),
        Value::Whole(n) => (Some(n) == whole).then_some(bits),
    }
}

impl<'a> Array<'a> {
    pub fn new(dtype: DType, shape: Vec<usize>, data: &'a [u8]) -> Self {
        Self { dtype, shape, is_big_endian: false, is_fortran: false, data }
    }

    pub fn read(file: &'a [u8]) -> Result<Self, &'static str> {
        let (length, rest) = match file.strip_prefix(MAGIC).ok_or("it is not a .npy file")? {
            [1, _, a, b, rest @ ..] => (u32::from_le_bytes([*a, *b, 0, 0]), rest),
            [2 | 3, _, a, b, c, d, rest @ ..] => (u32::from_le_bytes([*a, *b, *c, *d]), rest),
            _ => return Err("its version is unknown"),
        };
        let (header, data) = rest.split_at_checked(length as usize).ok_or("it is cut short")?;
        let header = String::from_utf8_lossy(&header[..header.len().min(4096)])
            .replace('"', "'")
            .replace(' ', "");
        let described = || {
            let code = field(&header, "descr")?.strip_prefix('\'')?.split_once('\'')?.0;
            let dtype = CODES.iter().find(|(name, _)| Some(*name) == code.get(1..))?.1;
            Some((dtype, code.starts_with('>')))
        };
        let (dtype, is_big_endian) = described().ok_or("it doesn't hold plain real numbers")?;
        let shaped = || {
            let lengths = field(&header, "shape")?.strip_prefix('(')?.split_once(')')?.0;
            let shape: Option<Vec<usize>> =
                lengths.split_terminator(',').map(|n| n.parse().ok()).collect();
            Some((shape?, field(&header, "fortran_order")?.starts_with("True")))
        };
        let (shape, is_fortran) = shaped().ok_or("its header is malformed")?;
        let bytes = shape.iter().try_fold(dtype.size(), |bytes, &length| bytes.checked_mul(length));
        if bytes != Some(data.len()) {
            return Err("its size doesn't fit its shape, so it may be cut short");
        }
        Ok(Self { dtype, shape, is_big_endian, is_fortran, data })
    }

    pub fn len(&self) -> usize {
        self.data.len() / self.dtype.size()
    }

    /// By its index in row order.
    pub fn get(&self, mut index: usize) -> Value {
        if self.is_fortran {
            let turn = |(place, rest), &length| (place * length + rest % length, rest / length);
            index = self.shape.iter().rev().fold((0, index), turn).0;
        }
        let bytes = self.data[index * self.dtype.size()..][..self.dtype.size()].iter();
        let append = |bits: u64, &byte| bits << 8 | u64::from(byte);
        decode(
            self.dtype,
            if self.is_big_endian { bytes.fold(0, append) } else { bytes.rfold(0, append) },
        )
    }

    /// Fills `out` with the elements from `first` on.
    pub fn copy(&self, first: usize, dtype: DType, out: &mut [u8]) -> Result<(), String> {
        for (index, out) in (first..).zip(out.chunks_exact_mut(dtype.size())) {
            let value = self.get(index);
            let bits = encode(dtype, value).ok_or_else(|| {
                format!("holds {value} as element {index}, where the model takes a finite {}. Replace it", dtype.name())
            })?;
            out.copy_from_slice(&bits.to_le_bytes()[..dtype.size()]);
        }
        Ok(())
    }
}

/// Of an array from `Array::new`.
pub fn write(array: &Array, out: &mut impl Write) -> io::Result<()> {
    let code = CODES.iter().find(|(_, dtype)| *dtype == array.dtype).map_or("", |entry| entry.0);
    let shape: String = array.shape.iter().map(|length| format!("{length},")).collect();
    let header = format!("{{'descr': '<{code}', 'fortran_order': False, 'shape': ({shape})}}");
    let length = (header.len() + 11).next_multiple_of(64) - 10;
    let stated = u16::try_from(length).map_err(|_| io::Error::other("it has too many axes"))?;
    out.write_all(
        &[MAGIC, &[1, 0], &stated.to_le_bytes(), format!("{header:0$}\n", length - 1).as_bytes()]
            .concat(),
    )?;
    out.write_all(array.data)
}

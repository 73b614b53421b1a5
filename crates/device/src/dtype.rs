use serde::Deserialize;

use crate::simd::Block;

/// The type of a tensor's elements, by NumPy's names.
#[derive(Clone, Copy, Debug, Deserialize, PartialEq, Eq)]
#[serde(rename_all = "lowercase")]
pub enum DType {
    Bool,
    Int8,
    Int16,
    Int32,
    Int64,
    Uint8,
    Uint16,
    Uint32,
    Uint64,
    Float16,
    Float32,
    Float64,
    /// Quantized activations, which exist only inside a native region.
    Block,
}

impl DType {
    pub fn size(self) -> usize {
        match self {
            Self::Bool | Self::Int8 | Self::Uint8 => 1,
            Self::Int16 | Self::Uint16 | Self::Float16 => 2,
            Self::Int32 | Self::Uint32 | Self::Float32 => 4,
            Self::Int64 | Self::Uint64 | Self::Float64 => 8,
            Self::Block => size_of::<Block>(),
        }
    }

    pub fn name(self) -> String {
        format!("{self:?}").to_lowercase()
    }
}

//! The payload of a native or `acl` region: a length, that much JSON, and then the weights.

use serde::de::DeserializeOwned;

use crate::error::{Result, damaged, require};

const MOST_JSON_BYTES: u64 = 100_000_000;

/// The plan, and the offset at which the weights begin.
pub fn read<T: DeserializeOwned>(payload: &[u8]) -> Result<(T, usize)> {
    let (length, rest) = payload.split_first_chunk().ok_or_else(|| damaged("a plan is missing"))?;
    let length = u64::from_le_bytes(*length);
    require(length <= MOST_JSON_BYTES.min(rest.len() as u64), "a plan is cut short")?;
    let start = 8 + length as usize;
    require((payload.as_ptr().addr() + start).is_multiple_of(8), "its weights are not aligned")?;
    Ok((serde_json::from_slice(&payload[8..start]).map_err(damaged)?, start))
}

/// Each message is a cause, to which the caller adds the file's name.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("{0}")]
    Damaged(String),
    /// A sound file that this build or this machine can't run. The message includes the fix.
    #[error("{0}")]
    Unavailable(String),
    #[error("{0}")]
    Input(String),
    #[error("it needs {0} bytes of memory, which is more than it may take")]
    OutOfMemory(usize),
}

pub type Result<T = ()> = std::result::Result<T, Error>;

pub fn damaged(cause: impl ToString) -> Error {
    Error::Damaged(cause.to_string().chars().take(300).collect())
}

pub fn require(holds: bool, cause: &str) -> Result {
    if holds { Ok(()) } else { Err(damaged(cause)) }
}

/// The most that any size, count or offset may be. Sums of a few such numbers can't overflow.
pub const LARGEST: usize = 1 << 40;

/// A product of sizes from a file, none of which may be zero.
pub fn product(factors: impl IntoIterator<Item = usize>) -> Result<usize> {
    let times = |a: usize, b| a.checked_mul(b).filter(|n| (1..=LARGEST).contains(n));
    factors.into_iter().try_fold(1, times).ok_or_else(|| damaged("a size is out of range"))
}

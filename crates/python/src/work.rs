//! Runs Rust work on its own threads, while the caller's thread answers Ctrl-C.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::mpsc::{RecvTimeoutError, channel};
use std::time::Duration;

use hushnet_fhe::{Error, Job};
use numpy::ndarray::Dimension;
use numpy::{Element, PyReadonlyArray, PyReadwriteArray, PyUntypedArrayMethods};
use pyo3::exceptions::{PyMemoryError, PyOSError, PyRuntimeError, PyValueError};
use pyo3::prelude::*;

const POLL: Duration = Duration::from_millis(50);

pub fn exception(error: Error) -> PyErr {
    match error {
        Error::Invalid(_) => PyValueError::new_err(error.to_string()),
        Error::OutOfMemory(_) => PyMemoryError::new_err(error.to_string()),
        Error::NoRandomness(_) => PyOSError::new_err(error.to_string()),
        Error::Cancelled => PyRuntimeError::new_err(error.to_string()),
    }
}

/// `as_slice` alone would also accept Fortran order.
fn require_rows(in_row_order: bool) -> PyResult<()> {
    if in_row_order { Ok(()) } else { Err(PyValueError::new_err("an array is not C-contiguous")) }
}

pub fn slice<'a, T: Element, D: Dimension>(array: &'a PyReadonlyArray<T, D>) -> PyResult<&'a [T]> {
    require_rows(array.is_c_contiguous())?;
    Ok(array.as_slice()?)
}

pub fn slice_mut<'a, T: Element, D: Dimension>(
    array: &'a mut PyReadwriteArray<T, D>,
) -> PyResult<&'a mut [T]> {
    require_rows(array.is_c_contiguous())?;
    Ok(array.as_slice_mut()?)
}

fn bug() -> PyErr {
    PyRuntimeError::new_err("hushnet's core failed; this is a bug")
}

/// Runs `work` without the GIL, on the caller's thread. It is for work that is soon done.
pub fn briefly<T: Send, E: Send>(
    py: Python,
    work: impl FnOnce() -> Result<T, E> + Send,
    exception: fn(E) -> PyErr,
) -> PyResult<T> {
    py.detach(|| catch_unwind(AssertUnwindSafe(work))).map_err(|_| bug())?.map_err(exception)
}

/// Runs `work` without the GIL, and calls `progress` now and then with the share that is done.
///
/// The pool lasts for one call, so no thread is left behind to hang a forked process.
pub fn run<T: Send>(
    py: Python,
    threads: usize,
    progress: Option<Py<PyAny>>,
    work: impl FnOnce(&Job) -> Result<T, Error> + Send,
) -> PyResult<T> {
    let pool = rayon::ThreadPoolBuilder::new().num_threads(threads.max(1)).build();
    let pool =
        pool.map_err(|error| PyMemoryError::new_err(format!("no room for threads: {error}")))?;
    let job = &Job::default();
    let poll = |py: Python| {
        py.check_signals()?;
        progress.as_ref().map_or(Ok(()), |call| call.call1(py, (job.fraction(),)).map(drop))
    };
    py.detach(|| {
        pool.in_place_scope(|scope| {
            let (sender, receiver) = channel();
            scope.spawn(move |_| drop(sender.send(catch_unwind(AssertUnwindSafe(|| work(job))))));
            loop {
                match receiver.recv_timeout(POLL) {
                    Ok(Ok(outcome)) => return outcome.map_err(exception),
                    Err(RecvTimeoutError::Timeout) => {
                        Python::attach(poll).inspect_err(|_| job.cancel())?
                    }
                    _ => return Err(bug()),
                }
            }
        })
    })
}

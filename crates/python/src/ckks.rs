//! Bindings of the CKKS ring. Arrays may have any shape; the ring checks their sizes.

use std::sync::Arc;

use hushnet_fhe::ckks::{self, Seed};
use numpy::{PyArray1, PyReadonlyArray1, PyReadonlyArrayDyn, PyReadwriteArrayDyn};
use pyo3::prelude::*;

use crate::work::{self, briefly, exception};

type Words<'py> = PyReadonlyArrayDyn<'py, u32>;
type Room<'py> = PyReadwriteArrayDyn<'py, u32>;

#[pyclass(frozen, module = "hushnet._core")]
pub struct Ring(pub Arc<ckks::Ring>);

#[pyclass(frozen, module = "hushnet._core")]
struct RotationKey(ckks::RotationKey);

#[pymethods]
impl Ring {
    #[new]
    fn new(degree: usize, primes: Vec<u32>) -> PyResult<Self> {
        ckks::Ring::new(degree, &primes).map(|ring| Self(ring.into())).map_err(exception)
    }

    fn rotation_key(
        &self,
        py: Python,
        steps: usize,
        seed: Seed,
        bodies: Words,
    ) -> PyResult<RotationKey> {
        let bodies = work::slice(&bodies)?;
        briefly(py, || ckks::RotationKey::new(&self.0, steps, &seed, bodies), exception)
            .map(RotationKey)
    }

    fn expand(
        &self,
        py: Python,
        seed: Seed,
        first: usize,
        bodies: Words,
        mut out: Room,
        threads: usize,
    ) -> PyResult<()> {
        let (bodies, out) = (work::slice(&bodies)?, work::slice_mut(&mut out)?);
        briefly(py, || self.0.expand(&seed, first, bodies, out, threads), exception)
    }

    fn transform(
        &self,
        py: Python,
        coefficients: PyReadonlyArrayDyn<i64>,
        mut out: Room,
        threads: usize,
    ) -> PyResult<()> {
        let (coefficients, out) = (work::slice(&coefficients)?, work::slice_mut(&mut out)?);
        briefly(py, || self.0.transform(coefficients, out, threads), exception)
    }

    fn rotations(
        &self,
        py: Python,
        ciphertexts: Words,
        keys: Vec<Py<RotationKey>>,
        mut out: Room,
        threads: usize,
    ) -> PyResult<()> {
        let (ciphertexts, out) = (work::slice(&ciphertexts)?, work::slice_mut(&mut out)?);
        let keys: Vec<_> = keys.iter().map(|key| &key.get().0).collect();
        briefly(py, || self.0.rotations(ciphertexts, &keys, out, threads), exception)
    }

    fn multiply(
        &self,
        py: Python,
        plaintexts: Words,
        ciphertexts: Words,
        terms: usize,
        mut out: Room,
        threads: usize,
    ) -> PyResult<()> {
        let (plaintexts, ciphertexts, out) =
            (work::slice(&plaintexts)?, work::slice(&ciphertexts)?, work::slice_mut(&mut out)?);
        briefly(py, || self.0.multiply(plaintexts, ciphertexts, terms, out, threads), exception)
    }

    fn sum_rotating(
        &self,
        py: Python,
        terms: Words,
        key: &RotationKey,
        mut out: Room,
        threads: usize,
    ) -> PyResult<()> {
        let (terms, out) = (work::slice(&terms)?, work::slice_mut(&mut out)?);
        briefly(py, || self.0.sum_rotating(terms, &key.0, out, threads), exception)
    }

    fn shrink(
        &self,
        py: Python,
        ciphertexts: Words,
        mut out: Room,
        threads: usize,
    ) -> PyResult<()> {
        let (ciphertexts, out) = (work::slice(&ciphertexts)?, work::slice_mut(&mut out)?);
        briefly(py, || self.0.shrink(ciphertexts, out, threads), exception)
    }
}

#[pyclass(frozen, module = "hushnet._core")]
pub struct RingKey(pub ckks::SecretKey, pub Arc<ckks::Ring>);

#[pymethods]
impl RingKey {
    /// Without coefficients, a new one.
    #[new]
    fn new(ring: &Ring, coefficients: Option<PyReadonlyArray1<i8>>) -> PyResult<Self> {
        let key = match coefficients {
            Some(given) => ckks::SecretKey::new(&ring.0, work::slice(&given)?),
            None => ckks::SecretKey::generate(&ring.0),
        };
        Ok(Self(key.map_err(exception)?, ring.0.clone()))
    }

    fn coefficients<'py>(&self, py: Python<'py>) -> Bound<'py, PyArray1<i8>> {
        PyArray1::from_slice(py, self.0.coefficients())
    }

    fn encrypt(
        &self,
        py: Python,
        messages: PyReadonlyArrayDyn<i64>,
        mut bodies: Room,
        threads: usize,
    ) -> PyResult<Seed> {
        let (messages, bodies) = (work::slice(&messages)?, work::slice_mut(&mut bodies)?);
        briefly(py, || self.0.encrypt(&self.1, messages, bodies, threads), exception)
    }

    fn decrypt(
        &self,
        py: Python,
        ciphertexts: Words,
        mut messages: PyReadwriteArrayDyn<i64>,
        threads: usize,
    ) -> PyResult<()> {
        let (ciphertexts, messages) = (work::slice(&ciphertexts)?, work::slice_mut(&mut messages)?);
        briefly(py, || self.0.decrypt(&self.1, ciphertexts, messages, threads), exception)
    }

    fn rotation_key(&self, py: Python, steps: usize, mut bodies: Room) -> PyResult<Seed> {
        let bodies = work::slice_mut(&mut bodies)?;
        briefly(py, || self.0.rotation_key(&self.1, steps, bodies), exception)
    }
}

pub fn register(module: &Bound<PyModule>) -> PyResult<()> {
    module.add_class::<Ring>()?;
    module.add_class::<RingKey>()?;
    module.add_class::<RotationKey>()
}

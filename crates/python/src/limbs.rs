//! Bindings of the operations on runs of primes. Operands are `[prime, part, word]`.

use std::sync::Arc;

use hushnet_fhe::ckks::limbs::{Input, Limbs, Output, Switch};
use hushnet_fhe::ckks::{self, Seed};
use numpy::{
    PyArray1, PyReadonlyArray1, PyReadonlyArray2, PyReadonlyArray3, PyReadwriteArray1,
    PyReadwriteArray3, PyUntypedArrayMethods,
};
use pyo3::prelude::*;

use crate::ckks::RingKey;
use crate::work::{self, briefly, exception};

type Operand<'py> = PyReadonlyArray3<'py, u32>;
type Room<'py> = PyReadwriteArray3<'py, u32>;

fn input<'a>(x: &'a Operand) -> PyResult<Input<'a>> {
    Ok(Limbs { shape: [0, 1, 2].map(|axis| x.shape()[axis]), words: work::slice(x)? })
}

fn output<'a>(x: &'a mut Room) -> PyResult<Output<'a>> {
    Ok(Limbs { shape: [0, 1, 2].map(|axis| x.shape()[axis]), words: work::slice_mut(x)? })
}

/// A ring, and the threads that its calls may use.
#[pyclass(frozen, module = "hushnet._core")]
struct Tower {
    ring: Arc<ckks::Ring>,
    threads: usize,
}

#[pymethods]
impl Tower {
    #[new]
    fn new(ring: &crate::ckks::Ring, threads: usize) -> Self {
        Self { ring: ring.0.clone(), threads }
    }

    fn automorphism<'py>(
        &self,
        py: Python<'py>,
        power: usize,
    ) -> PyResult<Bound<'py, PyArray1<u32>>> {
        Ok(PyArray1::from_vec(py, self.ring.automorphism(power).map_err(exception)?))
    }

    fn plaintexts(
        &self,
        py: Python,
        first: usize,
        coefficients: PyReadonlyArray2<i64>,
        mut out: Room,
    ) -> PyResult<()> {
        let size = coefficients.shape()[1];
        let (coefficients, out) = (work::slice(&coefficients)?, work::slice_mut(&mut out)?);
        briefly(
            py,
            || self.ring.plaintexts(first, coefficients, size, out, self.threads),
            exception,
        )
    }

    fn sum_products(
        &self,
        py: Python,
        first: usize,
        pairs: Vec<(Operand, Operand)>,
        mut out: Room,
    ) -> PyResult<()> {
        let pairs = pairs.iter().map(|(left, right)| Ok((input(left)?, input(right)?)));
        let (pairs, out) = (pairs.collect::<PyResult<Vec<_>>>()?, output(&mut out)?);
        briefly(py, || self.ring.sum_products(first, &pairs, out, self.threads), exception)
    }

    fn add_multiple(
        &self,
        py: Python,
        first: usize,
        term: Operand,
        parts: usize,
        factors: Vec<u32>,
        mut out: Room,
    ) -> PyResult<()> {
        let (term, out) = (input(&term)?, output(&mut out)?);
        briefly(
            py,
            || self.ring.add_multiple(first, term, parts, &factors, out, self.threads),
            exception,
        )
    }

    fn permute(
        &self,
        py: Python,
        x: Operand,
        places: PyReadonlyArray1<u32>,
        mut out: Room,
    ) -> PyResult<()> {
        let (x, places, out) =
            (work::slice(&x)?, work::slice(&places)?, work::slice_mut(&mut out)?);
        briefly(py, || self.ring.permute(x, places, out, self.threads), exception)
    }

    fn extend(
        &self,
        py: Python,
        firsts: [usize; 2],
        x: Operand,
        part: usize,
        digit: usize,
        mut out: Room,
    ) -> PyResult<()> {
        let (x, out) = (input(&x)?, work::slice_mut(&mut out)?);
        briefly(py, || self.ring.extend(firsts, x, part, digit, out, self.threads), exception)
    }

    fn divide(
        &self,
        py: Python,
        first: usize,
        x: Operand,
        low: usize,
        mut out: Room,
    ) -> PyResult<()> {
        let (x, out) = (input(&x)?, output(&mut out)?);
        briefly(py, || self.ring.divide_by_ends(first, x, low, out, self.threads), exception)
    }

    fn with_mask(
        &self,
        py: Python,
        first: usize,
        seed: Seed,
        number: usize,
        body: PyReadonlyArray2<u32>,
        mut out: Room,
    ) -> PyResult<()> {
        let (body, out) = (work::slice(&body)?, output(&mut out)?);
        briefly(
            py,
            || self.ring.with_mask(first, &seed, number, body, out, self.threads),
            exception,
        )
    }

    fn sparse_key(&self, weight: usize) -> PyResult<RingKey> {
        let key = ckks::SecretKey::generate_sparse(&self.ring, weight).map_err(exception)?;
        Ok(RingKey(key, self.ring.clone()))
    }

    fn encrypt(
        &self,
        py: Python,
        key: &RingKey,
        first: usize,
        messages: PyReadonlyArray2<i64>,
        mut bodies: Room,
    ) -> PyResult<Seed> {
        let (messages, bodies) = (work::slice(&messages)?, work::slice_mut(&mut bodies)?);
        briefly(
            py,
            || key.0.encrypt_limbs(&self.ring, first, messages, bodies, self.threads),
            exception,
        )
    }

    fn decrypt(
        &self,
        py: Python,
        key: &RingKey,
        first: usize,
        x: Operand,
        mut out: PyReadwriteArray1<i64>,
    ) -> PyResult<()> {
        let (x, out) = (input(&x)?, work::slice_mut(&mut out)?);
        briefly(py, || key.0.decrypt_limbs(&self.ring, first, x, out), exception)
    }

    /// `keys` are the source and the target, and `form` the first prime, the specials and the digit.
    fn switching_key(
        &self,
        py: Python,
        keys: [Py<RingKey>; 2],
        squared: bool,
        power: usize,
        form: [usize; 3],
        mut bodies: Room,
    ) -> PyResult<Seed> {
        let ([source, target], [first, specials, digit]) =
            (keys.each_ref().map(|key| &key.get().0), form);
        let (switch, primes) =
            (Switch { source, squared, power, specials, digit }, bodies.shape()[1]);
        let bodies = work::slice_mut(&mut bodies)?;
        briefly(
            py,
            || target.switching_key(&self.ring, first, &switch, primes, bodies, self.threads),
            exception,
        )
    }
}

pub fn register(module: &Bound<PyModule>) -> PyResult<()> {
    module.add_class::<Tower>()
}

use hushnet_fhe::tfhe::{self as core, Isa, Seed, SeededKeys, SeededKeysMut, Tables, noise};
use numpy::{
    PyArray1, PyReadonlyArray2, PyReadonlyArrayDyn as In, PyReadwriteArrayDyn as Out,
    PyUntypedArrayMethods,
};
use pyo3::prelude::*;

use crate::work::{exception, run, slice, slice_mut};

// A stray byte at the end is dropped here, and a missing seed is caught by the count.
fn seeds<'a>(bytes: &'a In<u8>) -> PyResult<&'a [Seed]> {
    Ok(slice(bytes)?.as_chunks().0)
}

fn seeds_mut<'a>(bytes: &'a mut Out<u8>) -> PyResult<&'a mut [Seed]> {
    Ok(slice_mut(bytes)?.as_chunks_mut().0)
}

#[pyclass(frozen, module = "hushnet._core")]
struct Shape(core::Shape);

#[pymethods]
impl Shape {
    #[new]
    fn new(
        lwe_dimension: usize,
        glwe_dimension: usize,
        polynomial_size: usize,
        rotation: (usize, usize),
        keyswitch: (usize, usize),
    ) -> PyResult<Self> {
        let shape =
            core::Shape::new(lwe_dimension, glwe_dimension, polynomial_size, rotation, keyswitch);
        shape.map(Self).map_err(exception)
    }

    fn expand(
        &self,
        py: Python,
        seeds: In<u8>,
        bodies: In<u64>,
        picks: In<usize>,
        mut out: Out<u64>,
        threads: usize,
    ) -> PyResult<()> {
        let (seeds, bodies, out) = (self::seeds(&seeds)?, slice(&bodies)?, slice_mut(&mut out)?);
        let picks = slice(&picks)?;
        run(py, threads, None, |job| core::expand(&self.0, seeds, bodies, picks, out, job))
    }
}

#[pyclass(frozen, module = "hushnet._core")]
struct SecretKey(core::SecretKey);

#[pymethods]
impl SecretKey {
    #[staticmethod]
    fn generate(shape: &Shape) -> PyResult<Self> {
        core::SecretKey::generate(shape.0).map(Self).map_err(exception)
    }

    #[staticmethod]
    fn from_bits(shape: &Shape, bits: In<u8>) -> PyResult<Self> {
        core::SecretKey::from_bits(shape.0, slice(&bits)?).map(Self).map_err(exception)
    }

    fn to_bits<'py>(&self, py: Python<'py>) -> Bound<'py, PyArray1<u8>> {
        PyArray1::from_vec(py, self.0.to_bits())
    }

    fn encrypt(
        &self,
        py: Python,
        values: In<u64>,
        mut seeds: Out<u8>,
        mut bodies: Out<u64>,
        entropy: Option<Seed>,
        threads: usize,
    ) -> PyResult<()> {
        let (values, seeds, bodies) =
            (slice(&values)?, seeds_mut(&mut seeds)?, slice_mut(&mut bodies)?);
        run(py, threads, None, |job| self.0.encrypt(values, seeds, bodies, entropy, job))
    }

    fn decrypt(&self, py: Python, ciphertexts: In<u64>, mut values: Out<u64>) -> PyResult<()> {
        let (ciphertexts, values) = (slice(&ciphertexts)?, slice_mut(&mut values)?);
        run(py, 1, None, |_| self.0.decrypt(ciphertexts, values))
    }

    fn write_evaluation_keys(
        &self,
        py: Python,
        mut parts: (Out<u8>, Out<u64>, Out<u8>, Out<u32>),
        entropy: Option<Seed>,
        threads: usize,
        progress: Py<PyAny>,
    ) -> PyResult<()> {
        let mut keys = SeededKeysMut {
            rotation_seeds: seeds_mut(&mut parts.0)?,
            rotation_bodies: slice_mut(&mut parts.1)?,
            keyswitch_seeds: seeds_mut(&mut parts.2)?,
            keyswitch_bodies: slice_mut(&mut parts.3)?,
        };
        run(py, threads, Some(progress), |job| {
            self.0.write_evaluation_keys(&mut keys, entropy, job)
        })
    }
}

#[pyclass(frozen, module = "hushnet._core")]
struct EvaluationKey(core::EvaluationKey);

#[pymethods]
impl EvaluationKey {
    #[new]
    fn new(
        py: Python,
        shape: &Shape,
        parts: (In<u8>, In<u64>, In<u8>, In<u32>),
        threads: usize,
    ) -> PyResult<Self> {
        let keys = SeededKeys {
            rotation_seeds: seeds(&parts.0)?,
            rotation_bodies: slice(&parts.1)?,
            keyswitch_seeds: seeds(&parts.2)?,
            keyswitch_bodies: slice(&parts.3)?,
        };
        run(py, threads, None, |job| {
            core::EvaluationKey::prepare(shape.0, &keys, Isa::detect(), job)
        })
        .map(Self)
    }

    fn lookup(
        &self,
        py: Python,
        mut ciphertexts: Out<u64>,
        tables: PyReadonlyArray2<f64>,
        first_identity: u64,
        threads: usize,
        progress: Py<PyAny>,
    ) -> PyResult<()> {
        let tables = Tables { entries: slice(&tables)?, length: tables.shape()[1], first_identity };
        let ciphertexts = slice_mut(&mut ciphertexts)?;
        run(py, threads, Some(progress), |job| self.0.lookup(ciphertexts, &tables, job))
    }
}

macro_rules! formulas {
    ($module:ident: $($name:ident($($argument:ident),*)),* $(,)?) => {$(
        #[pyfunction]
        fn $name($($argument: f64),*) -> f64 {
            noise::$name($($argument),*)
        }
        $module.add_function(wrap_pyfunction!($name, $module)?)?;
    )*};
}

pub fn register(module: &Bound<PyModule>) -> PyResult<()> {
    formulas!(module:
        large_key_variance(dimension),
        small_key_variance(dimension),
        rotation_variance(n, k, polynomial_size, base_log, levels),
        keyswitch_variance(dimension, n, base_log, levels),
        modulus_switch_variance(n, polynomial_size),
        rounding_variance(dimension, bits),
    );
    module.add("SEED_BLOCK", core::SEED_BLOCK)?;
    module.add_class::<Shape>()?;
    module.add_class::<SecretKey>()?;
    module.add_class::<EvaluationKey>()
}

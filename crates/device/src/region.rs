//! The back ends that need no Python, behind one interface.

use crate::error::{Error, Result};
use crate::{DType, acl, native};

pub enum Region {
    Native(Box<native::Engine>),
    Acl(Box<acl::Network>),
}

macro_rules! either {
    ($region:expr, $inner:ident => $body:expr) => {
        match $region {
            Region::Native($inner) => $body,
            Region::Acl($inner) => $body,
        }
    };
}

impl Region {
    /// Checks the payload, and then takes at most `memory` bytes.
    pub fn new(backend: &str, payload: &[u8], threads: usize, memory: usize) -> Result<Self> {
        match backend {
            "native" => Ok(Self::Native(Box::new(native::Engine::new(payload, threads, memory)?))),
            "acl" => Ok(Self::Acl(Box::new(acl::Network::new(payload, threads, memory)?))),
            _ => Err(Error::Unavailable(format!(
                "a part of it is for the back end {:?}, which needs Python. Put \"native\" \
                 among its backends, and see its report for why a layer was refused",
                backend.chars().take(40).collect::<String>()
            ))),
        }
    }

    /// The memory that it has set aside.
    pub fn bytes(&self) -> usize {
        either!(self, region => region.bytes())
    }

    /// The most samples that one run takes.
    pub fn capacity(&self) -> usize {
        match self {
            Self::Native(engine) => engine.capacity(),
            Self::Acl(_) => 1,
        }
    }

    /// For the inputs and the outputs: the type, and the bytes of one sample.
    pub fn ports(&self) -> [Vec<(DType, usize)>; 2] {
        either!(self, region => [region.inputs().collect(), region.outputs().collect()])
    }

    /// Room for `capacity` samples. A run may overwrite it.
    pub fn input(&mut self, number: usize) -> &mut [u8] {
        either!(self, region => region.input(number))
    }

    pub fn output(&self, number: usize) -> &[u8] {
        either!(self, region => region.output(number))
    }

    /// As [`native::Engine::run`].
    pub fn run(
        &mut self,
        payload: &[u8],
        samples: usize,
        position: usize,
        wants_outputs: bool,
    ) -> Result {
        match self {
            Self::Native(engine) => engine.run(payload, samples, position, wants_outputs),
            Self::Acl(network) => network.run(),
        }
    }
}

//! CPU or memory, for code that treats the two alike.

use crate::object::{CPU, MEMORY};
use crate::quantity::Quantity;

/// Its plain amounts are millicores or bytes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Resource {
    Cpu,
    Memory,
}

impl Resource {
    pub(crate) fn name(self) -> &'static str {
        match self {
            Self::Cpu => CPU,
            Self::Memory => MEMORY,
        }
    }

    pub(crate) fn amount(self, quantity: Quantity) -> i64 {
        match self {
            Self::Cpu => quantity.millis(),
            Self::Memory => quantity.units(),
        }
    }

    pub(crate) fn quantity(self, amount: i64) -> Quantity {
        match self {
            Self::Cpu => Quantity::from_millis(amount),
            Self::Memory => Quantity::from_units(amount),
        }
    }
}

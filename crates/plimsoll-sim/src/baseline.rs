//! The rules of the programs that Plimsoll replaces, for it to be measured against.

mod histogram;
pub mod hpa;
pub mod vpa;

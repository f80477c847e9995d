//! Lending a node's idle capacity to batch work, and taking it back.
//!
//! *Headroom* is what a node's services leave unused. A *borrower* is a pod that requests it, as a pair of extended
//! resources ([`LentResources`]). One [`Lender`] a node turns measurements into decisions:
//!
//! ```text
//!                 ┌─▶ advisors ─▶ a HeadroomManager a resource ─▶ the offer
//! pods and usage ─┤
//!                 └─▶ measured room ─┬─▶ division ──────────────▶ each borrower's ceilings
//!                                    └─▶ take-back ─────────────▶ evictions
//! ```
//!
//! The offer is cautious: it counts a new service at its request and every other with a margin. Ceilings and evictions
//! follow only what is measured, so a fall on paper stops new borrowers and disturbs none that run.

mod advisor;
mod balance;
mod division;
mod lender;
mod manager;
mod settings;
mod take_back;
mod usage;
mod window;

#[cfg(test)]
mod tests;

pub use crate::object::offer::{
    BORROWED_CPU_ANNOTATION, BORROWED_MEMORY_ANNOTATION, EXPIRY_ANNOTATION, LentResources, Offer,
};
pub use advisor::{CpuUtilisationPolicy, MemoryUtilisationPolicy};
pub use division::Confinement;
pub use lender::{Decision, Lender};
pub use manager::{HeadroomManager, ManagerConfig, NoOffer, ReclaimOptions};
pub use settings::{ResourceSettings, Settings, TakeBackSettings};
pub use take_back::{Eviction, EvictionReason};
pub use usage::{NodeUsage, PodUsage};
pub use window::{Aggregate, InvalidWindow, WindowOptions};

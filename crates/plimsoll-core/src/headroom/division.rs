//! Dividing a node's room among its borrowers.
//!
//! Their parent cgroup holds other BestEffort pods too and so cannot be limited. The total is held by giving each
//! borrower a ceiling of its own.

use super::balance::{Balance, Loan};
use crate::object::per_resource::Resource;
use crate::object::{Name, ObjectKey};
use crate::units::{Bytes, Millicores};

/// The least quota that the kernel accepts: 1 ms in each 100.
pub(super) const LEAST_CPU: Millicores = Millicores(10);
/// Enough to keep a pod's sandbox alive, and to page its code in.
pub(super) const LEAST_MEMORY: Bytes = Bytes::mib(16);

/// The limits to put on one borrower as a whole.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Confinement {
    /// The borrower.
    pub pod: ObjectKey,
    /// Its uid.
    pub uid: Name,
    /// Its CPU ceiling. `None` if it has an ordinary CPU request and borrows none.
    pub cpu: Option<Millicores>,
    /// Whether it runs only on CPUs that nobody else wants. An ordinary CPU request keeps the weight that it buys.
    pub idle: bool,
    /// Its memory ceiling. `None` if it has an ordinary memory request and borrows none.
    pub memory: Option<Bytes>,
    /// Whether to kill its processes now, because evicting it did not work.
    pub kill: bool,
}

/// Each loan's ceiling, in order, when `total` is shared out in proportion to the requests.
///
/// CPU can be taken away at any time. Memory in use cannot, so only the rest is shared out; if that is not enough,
/// someone is evicted.
pub(super) fn ceilings(balance: &Balance<'_>, total: i64) -> Vec<i64> {
    let (least, assumed) = match balance.resource {
        Resource::Cpu => (LEAST_CPU.0, 100),
        Resource::Memory => (LEAST_MEMORY.0, Bytes::mib(200).0),
    };
    // A borrower that names no amount of this resource asks for an even share of what the others leave.
    let unclaimed = total - balance.loans.iter().map(|loan| loan.requested).sum::<i64>();
    let unnamed = balance.loans.iter().filter(|loan| loan.requested == 0).count() as i64;
    let asked = |loan: &Loan<'_>| if loan.requested > 0 { loan.requested } else { (unclaimed / unnamed).max(assumed) };
    let held = |loan: &Loan<'_>| match balance.resource {
        Resource::Cpu => 0,
        Resource::Memory if loan.requested > 0 => loan.used.min(loan.requested),
        Resource::Memory => loan.used,
    };
    let wanted = |loan: &Loan<'_>| (asked(loan) - held(loan)).max(0);
    let all_wanted: i64 = balance.loans.iter().map(wanted).sum();
    let spare = (total - balance.loans.iter().map(held).sum::<i64>()).clamp(0, all_wanted);
    let ceiling = |loan: &Loan<'_>| {
        let share = (i128::from(spare) * i128::from(wanted(loan)) / i128::from(all_wanted.max(1))) as i64;
        let within_request = (held(loan) + share.max(least)).min(asked(loan).max(held(loan)));
        (loan.own + within_request).max(least)
    };
    balance.loans.iter().map(ceiling).collect()
}

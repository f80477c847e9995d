//! Claims that are to be met together, with their classes looked up and their selectors compiled.

use smallvec::SmallVec;
use std::sync::Arc;

use super::Inventory;
use super::selector::Selector;
use crate::object::{
    ClaimSpec, Device, DeviceConstraint, DeviceRequest, DeviceTaintRule, Name, ObjectKey, ResourceSlice, Taint,
};

/// Bounds the depth of the search.
const MOST_REQUESTS: usize = 256;

/// It holds for any node.
pub(crate) struct Order<'a> {
    pub(super) inventory: &'a Inventory,
    pub(super) claims: Vec<&'a ObjectKey>,
    /// Those of all the claims, each as its alternatives.
    pub(super) requests: Vec<Vec<Alternative<'a>>>,
    pub(super) constraints: Vec<&'a DeviceConstraint>,
    taint_rules: Vec<(&'a DeviceTaintRule, Vec<Arc<Selector>>)>,
}

pub(super) struct Alternative<'a> {
    pub request: &'a DeviceRequest,
    /// Its position among the order's claims.
    pub claim: usize,
    /// The positions of the order's constraints that cover it.
    pub constraints: SmallVec<[usize; 2]>,
    /// The class's, and then its own.
    selectors: SmallVec<[Arc<Selector>; 2]>,
}

impl<'a> Order<'a> {
    /// Fails if no node could ever meet the claims.
    pub(crate) fn new(
        inventory: &'a Inventory,
        claims: impl IntoIterator<Item = (&'a ObjectKey, &'a ClaimSpec)>,
    ) -> Result<Self, String> {
        let compiled = |class: &'a [Name], own: &'a [Name]| {
            class.iter().chain(own).map(|expression| inventory.selectors.compiled(expression))
        };
        let taint_rules = inventory.taint_rules.values().filter_map(|rule| {
            let class = rule.class.as_ref().map_or(Some(&[][..]), |name| Some(&inventory.class(name)?.selectors))?;
            Some((&**rule, compiled(class, &rule.selectors).collect()))
        });
        let (requests, constraints, taint_rules) = (Vec::new(), Vec::new(), taint_rules.collect());
        let mut order = Self { inventory, claims: Vec::new(), requests, constraints, taint_rules };
        for (claim, (key, spec)) in claims.into_iter().enumerate() {
            if let Some(need) = &spec.unsupported {
                return Err(format!("claim {key} needs {need}, which Plimsoll does not support"));
            }
            let first = order.constraints.len();
            let alternative = |request: &'a DeviceRequest| {
                let DeviceRequest { name, class, selectors, .. } = request;
                let missing = || format!("request {name}: device class {class} does not exist");
                let selectors = compiled(&inventory.class(class).ok_or_else(missing)?.selectors, selectors).collect();
                let covering = (first..).zip(&spec.constraints).filter(|(_, it)| it.requests.cover(name));
                let constraints = covering.map(|(position, _)| position).collect();
                Ok::<_, String>(Alternative { request, claim, constraints, selectors })
            };
            for alternatives in &spec.requests {
                order.requests.push(alternatives.iter().map(alternative).collect::<Result<_, _>>()?);
            }
            if order.requests.len() > MOST_REQUESTS {
                return Err(format!("the pod's claims have more than {MOST_REQUESTS} requests, which is the limit"));
            }
            order.claims.push(key);
            order.constraints.extend(&spec.constraints);
        }
        Ok(order)
    }

    /// Whether any request has alternatives.
    pub(crate) fn has_preferences(&self) -> bool {
        self.requests.iter().any(|alternatives| alternatives.len() > 1)
    }

    /// Whether a device passes the selectors; an error is worded as kube-scheduler's.
    pub(super) fn selects(&self, wanted: &Alternative, slice: &ResourceSlice, index: usize) -> Result<bool, String> {
        let of_class = wanted.selectors.len() - wanted.request.selectors.len();
        for (position, selector) in wanted.selectors.iter().enumerate() {
            let passes = selector.passes(slice, index).map_err(|problem| match position.checked_sub(of_class) {
                Some(own) => format!("claim {}: selector #{own}: {problem}", self.claims[wanted.claim]),
                None => format!("class {}: selector #{position}: {problem}", wanted.request.class),
            })?;
            if !passes {
                return Ok(false);
            }
        }
        Ok(true)
    }

    /// Whether a request tolerates a device's own taints, and those that rules give it.
    pub(super) fn tolerates(&self, wanted: &Alternative, slice: &ResourceSlice, index: usize) -> bool {
        let Device { name, taints, .. } = &slice.devices[index];
        let allows = |part: &Option<Name>, value: &Name| part.as_ref().is_none_or(|part| part == value);
        let rules = self.taint_rules.iter().filter(|(rule, selectors)| {
            allows(&rule.driver, &slice.pool.driver)
                && allows(&rule.pool, &slice.pool.name)
                && allows(&rule.device, name)
                && selectors.iter().all(|selector| selector.passes(slice, index) == Ok(true))
        });
        let is_tolerated = |taint: &Taint| {
            wanted.request.tolerations.iter().any(|(it, _)| taint.is_tolerated_by(std::slice::from_ref(it)))
        };
        taints.iter().chain(rules.flat_map(|(rule, _)| &rule.taint)).all(is_tolerated)
    }
}

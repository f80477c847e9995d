//! What `status.learningState` holds, apart from the structs that learn, which are free to change.
//!
//! postcard writes fields in their order and without names, so these types are the format: none is ever edited once
//! released. Times are Unix seconds, CPU is in millicores and memory in bytes. Each working struct of the same name
//! explains the fields, and converts itself.

use serde::{Deserialize, Serialize};

use crate::object::Name;
use crate::object::per_resource::PerResource;

/// Converts both ways between a working struct and its stored form, for as long as they have the same fields.
macro_rules! stored_as {
    ($working:ty, $stored:ty, [$($field:ident),*]) => {
        stored_as!(@one_way $working, $stored, [$($field),*]);
        stored_as!(@one_way $stored, $working, [$($field),*]);
    };
    (@one_way $from:ty, $to:ty, [$($field:ident),*]) => {
        impl From<$from> for $to {
            fn from(other: $from) -> Self {
                Self { $($field: other.$field.into()),* }
            }
        }
    };
}
pub(super) use stored_as;

macro_rules! records {
    ($($(#[$doc:meta])* struct $name:ident $(<$part:ident>)? { $($field:ident: $type:ty),* $(,)? })*) => {$(
        $(#[$doc])*
        #[derive(Serialize, Deserialize)]
        pub(super) struct $name $(<$part>)? { $(pub(super) $field: $type),* }
    )*};
}

records! {
    /// All of version 1 is a `Learner<HeadV1>`, and of version 2 a `Learner<Head>`.
    struct Learner<H> { containers: Vec<Estimator<H>>, decided: i64, surplus_replicas: Option<(i64, u32)>, agent: Agent }

    struct Estimator<H> {
        head: H,
        watched: i64,
        sampled: i64,
        forecast: Option<Forecast>,
        skew: f64,
        busiest_known: f64,
        peaks: Peaks,
        floor: PerResource<Floor>,
        limit_after_kill: Floor,
        kills_answered: i64,
        request_surplus: PerResource<f64>,
        limit_surplus: PerResource<f64>,
    }
    /// The part of an estimator in which the versions differ.
    struct Head {
        container: Name,
        request: PerResource<f64>,
        least_limit: PerResource<f64>,
        peak_cpu: f64,
        limit_after_throttling: Floor,
        has_finished_a_run: bool,
    }
    /// The authored limit has since moved to each pod's annotation.
    struct HeadV1 {
        container: Name,
        request: PerResource<f64>,
        least_limit: PerResource<f64>,
        authored_limit: PerResource<f64>,
    }
    struct Floor { amount: f64, until: i64 }
    struct Peaks { sampled: i64, recent: f64, lasting: f64, hourly: [[f32; 2]; 24], this_hour: f32 }

    struct Forecast {
        stepped: i64,
        latest: f64,
        highest_since: f64,
        short_level: f64,
        long_level: f64,
        daily: DailyCycle,
        regression: Regression,
        features: [f64; 5],
        prediction: f64,
        recent_error: f64,
        usual_error: f64,
        misses: Misses,
        plateau: Plateau,
    }
    struct DailyCycle { usual: [[f32; 12]; 24], slot: i64, sum: f32, samples: f32 }
    struct Regression { covariance: [[f64; 5]; 5], correlation: [f64; 5], weights: [f64; 5] }
    struct Misses { weights: [f32; 32], open: Option<(i64, f64)> }
    struct Plateau { level: f64, held: f64 }

    struct Agent { table: Vec<(State, [f32; 4])>, last: Option<Choice>, replicas_changed: i64 }
    /// `action` counts none, horizontal, vertical and hybrid from 0.
    struct Choice { state: State, action: u8, replicas: u32, at: i64 }
    struct State { replicas: u32, limits: PerResource<u8>, pressure: PerResource<u8>, size: PerResource<u8> }
}

impl From<HeadV1> for Head {
    fn from(HeadV1 { container, request, least_limit, .. }: HeadV1) -> Self {
        let limit_after_throttling = Floor { amount: 0.0, until: 0 };
        Self { container, request, least_limit, peak_cpu: 0.0, limit_after_throttling, has_finished_a_run: false }
    }
}

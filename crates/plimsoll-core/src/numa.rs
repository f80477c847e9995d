//! NUMA alignment: predicting whether a kubelet's topology manager will admit a pod, and how well it will fit.

mod fingerprint;

pub use fingerprint::fingerprint;

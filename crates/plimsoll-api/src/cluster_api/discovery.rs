//! The rules of `--node-group-auto-discovery`.

/// Which scalable objects are node groups: `--node-group-auto-discovery=clusterapi:...`.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Discovery {
    /// Only in this namespace.
    pub(super) namespace: Option<String>,
    /// Only of this Cluster.
    pub(super) cluster: Option<String>,
    /// Only with all these labels.
    pub(super) labels: Vec<(String, String)>,
}

impl std::str::FromStr for Discovery {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        const EXPECTED: &str = "expected clusterapi:namespace=NAME,clusterName=NAME,LABEL=VALUE, each part optional";
        let mut discovery = Self::default();
        for part in text.strip_prefix("clusterapi:").ok_or(EXPECTED)?.split(',').filter(|part| !part.is_empty()) {
            match part.split_once('=').ok_or(EXPECTED)? {
                ("", _) | ("namespace" | "clusterName", "") => return Err(EXPECTED),
                ("namespace", name) => discovery.namespace = Some(name.into()),
                ("clusterName", name) => discovery.cluster = Some(name.into()),
                (key, value) => discovery.labels.push((key.into(), value.into())),
            }
        }
        Ok(discovery)
    }
}

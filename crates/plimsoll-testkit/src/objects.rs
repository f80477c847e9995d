//! Builders for the objects that most tests need. Anything else is a `json!` literal, or goes in through `with`.

use serde_json::{Value, json};

/// The image of every pod built here, and the only one that a [`RealNode`](crate::RealNode) has.
pub const IMAGE: &str = "plimsoll.test/busybox:1";

/// `base` with `overlay` merged into it, by the rules of a JSON merge patch: `null` removes a key.
pub fn merged(base: impl Into<Value>, overlay: Value) -> Value {
    let Value::Object(overlay) = overlay else { return overlay };
    let mut fields = if let Value::Object(fields) = base.into() { fields } else { Default::default() };
    for (key, value) in overlay {
        let old = fields.remove(&key).unwrap_or_default();
        if !value.is_null() {
            fields.insert(key, merged(old, value));
        }
    }
    fields.into()
}

/// A Ready node with 4 CPUs, 32Gi and room for 110 pods.
pub fn node(name: &str) -> NodeBuilder {
    let node = NodeBuilder(json!({
        "apiVersion": "v1", "kind": "Node",
        "metadata": {"name": name, "labels": {"kubernetes.io/hostname": name, "kubernetes.io/os": "linux"}},
        "spec": {"taints": []},
        "status": {"conditions": [{"type": "Ready", "status": "True"}]},
    }));
    node.cpu("4").memory("32Gi").resource("pods", "110")
}

/// A Node under construction.
#[derive(Clone, Debug)]
pub struct NodeBuilder(Value);

impl NodeBuilder {
    /// Sets its CPU.
    pub fn cpu(self, amount: &str) -> Self {
        self.resource("cpu", amount)
    }

    /// Sets its memory.
    pub fn memory(self, amount: &str) -> Self {
        self.resource("memory", amount)
    }

    /// Sets the capacity and the allocatable amount of any resource.
    pub fn resource(self, name: &str, amount: &str) -> Self {
        self.with(json!({"status": {"capacity": {name: amount}, "allocatable": {name: amount}}}))
    }

    /// Adds a label.
    pub fn label(self, key: &str, value: &str) -> Self {
        self.with(json!({"metadata": {"labels": {key: value}}}))
    }

    /// Adds a taint.
    pub fn taint(mut self, key: &str, value: &str, effect: &str) -> Self {
        let taints = self.0["spec"]["taints"].as_array_mut().expect("a list of taints");
        taints.push(json!({"key": key, "value": value, "effect": effect}));
        self
    }

    /// [Merges](merged) any other fields in.
    pub fn with(self, fields: Value) -> Self {
        Self(merged(self, fields))
    }
}

impl From<NodeBuilder> for Value {
    fn from(node: NodeBuilder) -> Self {
        node.0
    }
}

/// A pod in the default namespace for the scheduler `plimsoll`, with one container, `main`, that requests nothing.
pub fn pod(name: &str) -> PodBuilder {
    PodBuilder(json!({
        "apiVersion": "v1", "kind": "Pod",
        "metadata": {"name": name, "namespace": "default"},
        "spec": {
            "schedulerName": "plimsoll", "terminationGracePeriodSeconds": 1,
            "containers": [{"name": "main", "image": IMAGE, "imagePullPolicy": "Never"}],
        },
    }))
}

/// A Pod under construction.
#[derive(Clone, Debug)]
pub struct PodBuilder(Value);

impl PodBuilder {
    /// Requests CPU.
    pub fn cpu(self, amount: &str) -> Self {
        self.container(json!({"resources": {"requests": {"cpu": amount}}}))
    }

    /// Requests memory.
    pub fn memory(self, amount: &str) -> Self {
        self.container(json!({"resources": {"requests": {"memory": amount}}}))
    }

    /// Sets both the request and the limit of a resource, as extended resources and Guaranteed pods need.
    pub fn resource(self, name: &str, amount: &str) -> Self {
        self.container(json!({"resources": {"requests": {name: amount}, "limits": {name: amount}}}))
    }

    /// Makes the container run a shell script.
    pub fn script(self, script: &str) -> Self {
        self.container(json!({"command": ["sh", "-c", script]}))
    }

    /// Mounts a folder of the node at the same path, through which a test can signal to the [script](Self::script).
    pub fn host_path(self, path: &str) -> Self {
        self.spec(json!({"volumes": [{"name": "host", "hostPath": {"path": path, "type": "DirectoryOrCreate"}}]}))
            .container(json!({"volumeMounts": [{"name": "host", "mountPath": path}]}))
    }

    /// Moves it to another namespace.
    pub fn namespace(self, name: &str) -> Self {
        self.with(json!({"metadata": {"namespace": name}}))
    }

    /// Adds a label.
    pub fn label(self, key: &str, value: &str) -> Self {
        self.with(json!({"metadata": {"labels": {key: value}}}))
    }

    /// Adds an annotation.
    pub fn annotation(self, key: &str, value: &str) -> Self {
        self.with(json!({"metadata": {"annotations": {key: value}}}))
    }

    /// Creates it already bound to a node.
    pub fn on(self, node: &str) -> Self {
        self.spec(json!({"nodeName": node}))
    }

    /// Names its [`priority_class`].
    pub fn priority_class(self, name: &str) -> Self {
        self.spec(json!({"priorityClassName": name}))
    }

    /// [Merges](merged) fields into the container.
    pub fn container(mut self, fields: Value) -> Self {
        let container = &mut self.0["spec"]["containers"][0];
        *container = merged(container.take(), fields);
        self
    }

    /// [Merges](merged) fields into the spec.
    pub fn spec(self, fields: Value) -> Self {
        self.with(json!({"spec": fields}))
    }

    /// [Merges](merged) any other fields in.
    pub fn with(self, fields: Value) -> Self {
        Self(merged(self, fields))
    }
}

impl From<PodBuilder> for Value {
    fn from(pod: PodBuilder) -> Self {
        pod.0
    }
}

/// A Deployment with the name and namespace of `template`, whose pods are labelled `app: <name>`.
pub fn deployment(template: PodBuilder, replicas: u32) -> Value {
    let name = template.0["metadata"]["name"].as_str().expect("a named pod").to_owned();
    let pod = template.label("app", &name).0;
    let metadata = &pod["metadata"];
    json!({
        "apiVersion": "apps/v1", "kind": "Deployment",
        "metadata": {"name": name, "namespace": metadata["namespace"]},
        "spec": {
            "replicas": replicas, "selector": {"matchLabels": {"app": name}},
            "template": {
                "metadata": {"labels": metadata["labels"], "annotations": metadata["annotations"]},
                "spec": pod["spec"],
            },
        },
    })
}

/// A Namespace.
pub fn namespace(name: &str) -> Value {
    json!({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": name}})
}

/// A PriorityClass.
pub fn priority_class(name: &str, value: i32) -> Value {
    json!({"apiVersion": "scheduling.k8s.io/v1", "kind": "PriorityClass", "metadata": {"name": name}, "value": value})
}

# Each part is switched on by itself, and is given only the rights that it needs.

# The name of the Deployment and its rights, and the stem of the others. Empty takes it from the release.
fullnameOverride: ""

image:
  # Build it from the Dockerfile, and push it where your nodes can pull it.
  repository: plimsoll
  # Empty is the chart's appVersion.
  tag: ""
  # Such as sha256:1f2e..., which pins the image whatever the tag.
  digest: ""
  pullPolicy: IfNotPresent
  pullSecrets: []

# Decide everything and change nothing, with read-only rights. Logs and metrics say what would have been done.
dryRun: false

scheduler:
  # Place the pods that have `schedulerName: plimsoll`.
  enabled: true
  # The fields of a KubeSchedulerConfiguration. With no `profiles`, Plimsoll's own profile serves that name.
  config: {}

workloads:
  # Run HybridScalers, and make one for each workload that the label plimsoll.dev/sizing selects. Others are left alone.
  enabled: true
  # Where usage and its history come from. Empty is metrics-server.
  prometheusAddress: ""
  # A Secret in the release's namespace, and which of its keys hold what. Give a token, or a user and a password.
  prometheusSecret:
    name: ""
    tokenKey: ""
    usernameKey: ""
    passwordKey: ""
    # PEM certificates to trust in place of the system's.
    caKey: ""
  # What a HybridScaler may scale, as resource.group. Add rollouts.argoproj.io, for example.
  targets: [deployments.apps, statefulsets.apps, replicasets.apps, replicationcontrollers]
  # Operators' kinds on which the label plimsoll.dev/sizing is read, as resource.group. Plimsoll may list them.
  owners:
  - clonesets.apps.kruise.io
  - statefulsets.apps.kruise.io
  - clusters.postgresql.cnpg.io
  - strimzipodsets.core.strimzi.io
  - prometheuses.monitoring.coreos.com
  - alertmanagers.monitoring.coreos.com
  - revisions.serving.knative.dev

webhook:
  # Give a new pod its size as it is created, whichever scheduler places it. While it is down, pods are created unsized.
  enabled: false
  # Private GKE clusters let the API server reach only this port and 443.
  port: 10250
  timeoutSeconds: 2
  # The namespaces whose pods it is asked about.
  namespaceSelector:
    matchExpressions: [{key: kubernetes.io/metadata.name, operator: NotIn, values: [kube-system]}]

nodes:
  # Buy nodes for pending pods.
  enabled: false
  # Also drain and remove the nodes that are not needed.
  scaleDown: false
  # clusterapi, externalgrpc or karpenter.
  cloudProvider: clusterapi
  # A Secret in the release's namespace, mounted at /etc/plimsoll/cloud. Its key `cloud-config` holds externalgrpc's
  # settings, or the kubeconfig of a separate Cluster API management cluster.
  cloudConfigSecret: ""
  # Where Cluster API's infrastructure templates are, which give the size of a node in an empty group.
  infrastructureGroups: [infrastructure.cluster.x-k8s.io]

# The Deployment that runs the parts above.
controller:
  replicas: 2
  # Further flags of `plimsoll run`, such as --cores-total=0:640.
  extraArgs: []
  extraEnv: []
  extraVolumes: []
  extraVolumeMounts: []
  resources:
    requests: {cpu: 100m, memory: 256Mi}
  priorityClassName: system-cluster-critical
  nodeSelector: {kubernetes.io/os: linux}
  tolerations: []
  # Empty prefers a different node for each replica.
  affinity: {}
  # One without a labelSelector spreads the replicas.
  topologySpreadConstraints: []
  podAnnotations: {}
  podLabels: {}
  # Such as eks.amazonaws.com/role-arn.
  serviceAccountAnnotations: {}

agent:
  # Run the agent on every node.
  enabled: false
  # Offer idle capacity to batch pods.
  lending: false
  # Publish each node's NUMA topology.
  topology: true
  # The node's files that the topology is read from. Leave the first empty to give the policy in extraArgs.
  kubeletConfig: /var/lib/kubelet/config.yaml
  podResourcesDir: /var/lib/kubelet/pod-resources
  # Further flags of `plimsoll agent`.
  extraArgs: []
  resources:
    requests: {cpu: 20m, memory: 48Mi}
  priorityClassName: system-node-critical
  nodeSelector: {kubernetes.io/os: linux}
  tolerations: [{operator: Exists}]
  affinity: {}
  podAnnotations: {}
  podLabels: {}
  serviceAccountAnnotations: {}

monitoring:
  # A PodMonitor and a PrometheusRule, for the Prometheus Operator.
  prometheusOperator: false
  # A ConfigMap that Grafana's dashboard sidecar picks up.
  grafanaDashboard: false
  # Added to those objects, for the selectors that find them.
  labels: {}

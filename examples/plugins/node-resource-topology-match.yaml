# NodeResourceTopologyMatch refuses a node on which the pod fits in no single NUMA zone. In this folder:
#   plimsoll plan --config node-resource-topology-match.yaml -f nodes.yaml -f node-resource-topology-match.yaml
# Pods: 1 waiting
apiVersion: kubescheduler.config.k8s.io/v1
kind: KubeSchedulerConfiguration
profiles:
- plugins: {multiPoint: {enabled: [{name: NodeResourceTopologyMatch}]}}
---
apiVersion: topology.node.k8s.io/v1alpha2
kind: NodeResourceTopology
metadata: {name: large}
attributes: [{name: topologyManagerPolicy, value: single-numa-node}]
zones:
- name: node-0
  type: Node
  resources: &half
  - {name: cpu, capacity: 4, allocatable: 4, available: 4}
  - {name: memory, capacity: 16Gi, allocatable: 16Gi, available: 16Gi}
- {name: node-1, type: Node, resources: *half}
---
apiVersion: v1
kind: Pod
metadata: {name: pinned}
spec: {containers: [{name: main, image: app, resources: {limits: {cpu: 6, memory: 1Gi}}}]}

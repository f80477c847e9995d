# A job of two pods that must share a rack, which only rack b allows: plimsoll plan -f examples/gang.yaml
apiVersion: v1
kind: NodeList
items:
- {metadata: {name: a0, labels: {rack: a}}, status: {allocatable: {nvidia.com/gpu: 8, pods: 9}}}
- {metadata: {name: b0, labels: {rack: b}}, status: {allocatable: {nvidia.com/gpu: 8, pods: 9}}}
- {metadata: {name: b1, labels: {rack: b}}, status: {allocatable: {nvidia.com/gpu: 8, pods: 9}}}
---
apiVersion: scheduling.x-k8s.io/v1alpha1
kind: PodGroup
metadata: {name: train, annotations: {plimsoll.dev/required-topology: rack}}
spec: {minMember: 2}
---
apiVersion: batch/v1
kind: Job
metadata: {name: train}
spec:
  parallelism: 2
  template:
    metadata: {labels: {scheduling.x-k8s.io/pod-group: train}}
    spec: {containers: [{name: main, image: train, resources: {limits: {nvidia.com/gpu: 8}}}]}

# DevicePacking keeps a pod that needs no GPU from using up a GPU node's CPU. In this folder:
#   plimsoll plan --config device-packing.yaml -f nodes.yaml -f device-packing.yaml
# Pods: 1 on large
apiVersion: kubescheduler.config.k8s.io/v1
kind: KubeSchedulerConfiguration
profiles:
- plugins: {score: {enabled: [{name: DevicePacking, weight: 6}]}}
---
apiVersion: v1
kind: Node
metadata: {name: gpu}
status: {allocatable: {cpu: 32, memory: 256Gi, pods: 110, nvidia.com/gpu: 4}}
---
apiVersion: v1
kind: Pod
metadata: {name: web}
spec: {containers: [{name: main, image: web, resources: {requests: {cpu: 6}}}]}

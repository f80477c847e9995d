# NodeResourcesAllocatable prefers the smaller node. In this folder:
#   plimsoll plan --config node-resources-allocatable.yaml -f nodes.yaml -f node-resources-allocatable.yaml
# Pods: 1 on small
apiVersion: kubescheduler.config.k8s.io/v1
kind: KubeSchedulerConfiguration
profiles:
- plugins: {score: {enabled: [{name: NodeResourcesAllocatable}]}}
  pluginConfig: [{name: NodeResourcesAllocatable, args: {mode: Least}}]
---
apiVersion: v1
kind: Pod
metadata: {name: web}
spec: {containers: [{name: main, image: web, resources: {requests: {cpu: 1}}}]}

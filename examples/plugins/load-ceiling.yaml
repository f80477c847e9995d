# LoadCeiling refuses the node that the pod would take past 70% of its CPU. In this folder:
#   plimsoll plan --config load-ceiling.yaml -f nodes.yaml -f load-ceiling.yaml
# Pods: 1 on small
apiVersion: kubescheduler.config.k8s.io/v1
kind: KubeSchedulerConfiguration
profiles:
- plugins: {filter: {enabled: [{name: LoadCeiling}]}}
  pluginConfig: [{name: LoadCeiling, args: {cpuPercent: 70}}]
---
apiVersion: metrics.k8s.io/v1beta1
kind: NodeMetrics
metadata: {name: large}
usage: {cpu: 5500m, memory: 1Gi}
---
apiVersion: v1
kind: Pod
metadata: {name: web}
spec: {containers: [{name: main, image: web, resources: {requests: {cpu: 500m}}}]}

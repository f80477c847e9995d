# LoadVariationRiskBalancing avoids the node that is short of memory, though its CPU is idle. In this folder:
#   plimsoll plan --config load-variation-risk-balancing.yaml -f nodes.yaml -f load-variation-risk-balancing.yaml
# Pods: 1 on large
apiVersion: kubescheduler.config.k8s.io/v1
kind: KubeSchedulerConfiguration
profiles:
- plugins: {score: {enabled: [{name: LoadVariationRiskBalancing}], disabled: [{name: "*"}]}}
---
apiVersion: metrics.k8s.io/v1beta1
kind: NodeMetricsList
items:
- {metadata: {name: small}, usage: {cpu: 100m, memory: 15Gi}}
- {metadata: {name: large}, usage: {cpu: 4, memory: 1Gi}}
---
apiVersion: v1
kind: Pod
metadata: {name: web}
spec: {containers: [{name: main, image: web, resources: {requests: {cpu: 500m}}}]}

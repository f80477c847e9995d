# TargetLoadPacking fills the busier node, since it stays under the target. In this folder:
#   plimsoll plan --config target-load-packing.yaml -f nodes.yaml -f target-load-packing.yaml
# Pods: 1 on large
apiVersion: kubescheduler.config.k8s.io/v1
kind: KubeSchedulerConfiguration
profiles:
- plugins: {score: {enabled: [{name: TargetLoadPacking}], disabled: [{name: "*"}]}}
  pluginConfig: [{name: TargetLoadPacking, args: {targetUtilization: 70}}]
---
apiVersion: metrics.k8s.io/v1beta1
kind: NodeMetricsList
items:
- {metadata: {name: small}, usage: {cpu: 100m, memory: 1Gi}}
- {metadata: {name: large}, usage: {cpu: 4, memory: 1Gi}}
---
apiVersion: v1
kind: Pod
metadata: {name: web}
spec: {containers: [{name: main, image: web, resources: {requests: {cpu: 500m}}}]}

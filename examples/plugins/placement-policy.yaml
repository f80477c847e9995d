# A PlacementPolicy puts 40% of a Deployment on the spot pool. In this folder:
#   plimsoll plan --config placement-policy.yaml -f nodes.yaml -f placement-policy.yaml
# Pods: 6 on large, 4 on small
apiVersion: kubescheduler.config.k8s.io/v1
kind: KubeSchedulerConfiguration
profiles:
- plugins: {multiPoint: {enabled: [{name: placementpolicy}]}}
---
apiVersion: placement-policy.scheduling.x-k8s.io/v1alpha1
kind: PlacementPolicy
metadata: {name: spot-share}
spec:
  enforcementMode: Strict
  podSelector: {matchLabels: {app: web}}
  nodeSelector: {matchLabels: {pool: spot}}
  policy: {action: Must, targetSize: 40%}
---
apiVersion: apps/v1
kind: Deployment
metadata: {name: web}
spec:
  replicas: 10
  selector: {matchLabels: {app: web}}
  template:
    metadata: {labels: {app: web}}
    spec: {containers: [{name: main, image: web}]}

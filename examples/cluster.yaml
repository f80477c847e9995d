# A small cluster, and a shop that is about to be deployed on it:
#   plimsoll plan -f examples/cluster.yaml
apiVersion: v1
kind: Node
metadata:
  name: general-a
  labels: {kubernetes.io/hostname: general-a, topology.kubernetes.io/zone: a}
status:
  capacity: {cpu: 4, memory: 16Gi, pods: 110}
---
apiVersion: v1
kind: Node
metadata:
  name: general-b
  labels: {kubernetes.io/hostname: general-b, topology.kubernetes.io/zone: b}
status:
  capacity: {cpu: 4, memory: 16Gi, pods: 110}
---
apiVersion: v1
kind: Node
metadata:
  name: gpu-a
  labels: {kubernetes.io/hostname: gpu-a, topology.kubernetes.io/zone: a}
spec:
  taints: [{key: nvidia.com/gpu, effect: NoSchedule}]
status:
  capacity: {cpu: 8, memory: 64Gi, pods: 110, nvidia.com/gpu: 1}
---
# Already running, and the first to go if room runs out.
apiVersion: v1
kind: Pod
metadata: {name: nightly-report, namespace: batch}
spec:
  nodeName: general-b
  containers:
    - {name: report, image: report, resources: {requests: {cpu: 3, memory: 8Gi}}}
---
apiVersion: scheduling.k8s.io/v1
kind: PriorityClass
metadata: {name: customer-facing}
value: 1000
---
apiVersion: apps/v1
kind: Deployment
metadata: {name: web, namespace: shop}
spec:
  replicas: 4
  selector: {matchLabels: {app: web}}
  template:
    metadata: {labels: {app: web}}
    spec:
      priorityClassName: customer-facing
      topologySpreadConstraints:
        - maxSkew: 1
          topologyKey: topology.kubernetes.io/zone
          whenUnsatisfiable: DoNotSchedule
          labelSelector: {matchLabels: {app: web}}
      containers:
        - {name: web, image: web, resources: {requests: {cpu: 1, memory: 2Gi}}}
---
apiVersion: batch/v1
kind: Job
metadata: {name: train, namespace: ml}
spec:
  parallelism: 2
  template:
    spec:
      restartPolicy: Never
      tolerations: [{key: nvidia.com/gpu, operator: Exists}]
      containers:
        - {name: train, image: train, resources: {limits: {cpu: 2, memory: 8Gi, nvidia.com/gpu: 1}}}

# Two node groups, a nearly idle node, and a Deployment that does not fit: plimsoll plan -f examples/node-groups.yaml
apiVersion: plimsoll.dev/v1alpha1
kind: NodeGroup
metadata: {name: general}
spec:
  minSize: 1
  maxSize: 10
  hourlyPrice: 0.19
  template:
    status: {capacity: {cpu: "4", memory: 16Gi, pods: "110"}, allocatable: {cpu: 3900m, memory: 15Gi, pods: "110"}}
---
apiVersion: plimsoll.dev/v1alpha1
kind: NodeGroup
metadata: {name: large-memory}
spec:
  maxSize: 5
  hourlyPrice: 0.5
  template:
    status: {capacity: {cpu: "8", memory: 64Gi, pods: "110"}, allocatable: {cpu: 7900m, memory: 62Gi, pods: "110"}}
---
apiVersion: v1
kind: Node
metadata: {name: n1, labels: {plimsoll.dev/node-group: general}}
status: {capacity: {cpu: "4", memory: 16Gi, pods: "110"}, allocatable: {cpu: 3900m, memory: 15Gi, pods: "110"}}
---
apiVersion: v1
kind: Node
metadata: {name: n2, labels: {plimsoll.dev/node-group: general}}
status: {capacity: {cpu: "4", memory: 16Gi, pods: "110"}, allocatable: {cpu: 3900m, memory: 15Gi, pods: "110"}}
---
apiVersion: v1
kind: Pod
metadata:
  name: web
  ownerReferences: [{apiVersion: apps/v1, kind: ReplicaSet, name: web, uid: "1", controller: true}]
spec:
  nodeName: n1
  containers: [{name: web, image: web, resources: {requests: {cpu: 2500m, memory: 4Gi}}}]
---
apiVersion: v1
kind: Pod
metadata:
  name: mailer
  ownerReferences: [{apiVersion: apps/v1, kind: ReplicaSet, name: mailer, uid: "2", controller: true}]
spec:
  nodeName: n2
  containers: [{name: mailer, image: mailer, resources: {requests: {cpu: 200m, memory: 256Mi}}}]
---
apiVersion: apps/v1
kind: Deployment
metadata: {name: cache}
spec:
  replicas: 3
  selector: {matchLabels: {app: cache}}
  template:
    metadata: {labels: {app: cache}}
    spec:
      containers: [{name: cache, image: cache, resources: {requests: {cpu: "1", memory: 20Gi}}}]

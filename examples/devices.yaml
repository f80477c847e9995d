# For `plimsoll plan -f`: GPUs that pods share by Dynamic Resource Allocation.
apiVersion: resource.k8s.io/v1
kind: DeviceClass
metadata: {name: gpu}
spec:
  selectors: [{cel: {expression: "device.driver == 'gpu.example.com'"}}]
---
apiVersion: v1
kind: Node
metadata: {name: gpu-1, labels: {plimsoll.dev/node-group: h100}}
status:
  allocatable: {cpu: 32, memory: 256Gi, pods: 110}
  capacity: {cpu: 32, memory: 256Gi, pods: 110}
  conditions: [{type: Ready, status: "True"}]
---
apiVersion: resource.k8s.io/v1
kind: ResourceSlice
metadata: {name: gpu-1}
spec:
  driver: gpu.example.com
  nodeName: gpu-1
  pool: {name: gpu-1, generation: 1, resourceSliceCount: 1}
  devices:
  - {name: gpu-0, allowMultipleAllocations: true, capacity: {memory: {value: 80Gi}}}
  - {name: gpu-1, allowMultipleAllocations: true, capacity: {memory: {value: 80Gi}}}
---
apiVersion: plimsoll.dev/v1alpha1
kind: NodeGroup
metadata: {name: h100}
spec:
  maxSize: 4
  hourlyPrice: 8
  template: {status: {capacity: {cpu: 32, memory: 256Gi}}}
  resourceSlices:
  - driver: gpu.example.com
    devices:
    - {name: gpu-0, allowMultipleAllocations: true, capacity: {memory: {value: 80Gi}}}
    - {name: gpu-1, allowMultipleAllocations: true, capacity: {memory: {value: 80Gi}}}
---
apiVersion: resource.k8s.io/v1
kind: ResourceClaimTemplate
metadata: {name: share}
spec:
  spec:
    devices:
      requests: [{name: gpu, exactly: {deviceClassName: gpu, capacity: {requests: {memory: 30Gi}}}}]
---
apiVersion: apps/v1
kind: Deployment
metadata: {name: serve}
spec:
  replicas: 5
  selector: {matchLabels: {app: serve}}
  template:
    metadata: {labels: {app: serve}}
    spec:
      schedulerName: plimsoll
      resourceClaims: [{name: gpu, resourceClaimTemplateName: share}]
      containers:
      - {name: main, image: serve, resources: {requests: {cpu: 4, memory: 16Gi}, claims: [{name: gpu}]}}

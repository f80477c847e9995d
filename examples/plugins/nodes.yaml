# The two nodes on which the other examples in this folder are planned.
apiVersion: v1
kind: NodeList
items:
- metadata: {name: small, labels: {pool: spot}}
  status: {capacity: {cpu: 4, memory: 16Gi, pods: 110}, allocatable: {cpu: 4, memory: 16Gi, pods: 110}}
- metadata: {name: large}
  status: {capacity: {cpu: 8, memory: 32Gi, pods: 110}, allocatable: {cpu: 8, memory: 32Gi, pods: 110}}

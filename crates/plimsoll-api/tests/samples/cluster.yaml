# One object of each kind, with every field that is read. The word SECRET marks what must stay out of a snapshot.
apiVersion: v1
kind: Node
metadata:
  name: n1
  uid: node-1
  creationTimestamp: "2025-03-04T10:00:00Z"
  labels: {kubernetes.io/hostname: n1, topology.kubernetes.io/zone: a, pool: spot}
  annotations: {cluster-autoscaler.kubernetes.io/scale-down-disabled: "true", example.com/join-token: SECRET}
spec:
  providerID: test:///n1
  unschedulable: true
  taints: [{key: dedicated, value: batch, effect: PreferNoSchedule}]
status:
  capacity: {cpu: "4", memory: 16Gi, pods: "110"}
  allocatable: {cpu: 3900m, memory: 15Gi, pods: "110"}
  addresses: [{type: InternalIP, address: SECRET}]
  conditions: [{type: Ready, status: "True", message: SECRET, lastTransitionTime: "2025-03-04T10:01:00Z"}]
  images: [{names: ["shop:1"], sizeBytes: 500000000}]
---
apiVersion: v1
kind: Node
metadata: {name: n2, labels: {kubernetes.io/hostname: n2, topology.kubernetes.io/zone: b, pool: spot}}
status: {allocatable: {cpu: "8", memory: 32Gi, pods: "110"}}
---
apiVersion: v1
kind: Pod
metadata:
  name: everything
  namespace: shop
  uid: pod-1
  generation: 2
  deletionTimestamp: "2025-03-04T12:00:00Z"
  labels: {app: web, track: stable}
  annotations:
    controller.kubernetes.io/pod-deletion-cost: "5"
    kubectl.kubernetes.io/last-applied-configuration: '{"env": "SECRET"}'
  ownerReferences: [{apiVersion: apps/v1, kind: ReplicaSet, name: web-1, uid: set-1, controller: true}]
  managedFields: [{manager: SECRET}]
spec:
  nodeName: n1
  schedulerName: plimsoll
  priority: 10
  priorityClassName: high
  runtimeClassName: sandbox
  preemptionPolicy: Never
  serviceAccountName: SECRET
  imagePullSecrets: [{name: SECRET}]
  hostNetwork: true
  terminationGracePeriodSeconds: 45
  overhead: {cpu: 50m}
  resources: {requests: {cpu: "2"}, limits: {memory: 4Gi}}
  nodeSelector: {pool: spot}
  tolerations: [{key: dedicated, operator: Equal, value: batch, effect: NoSchedule}]
  schedulingGates: [{name: example.com/quota}]
  resourceClaims: [{name: gpu, resourceClaimName: gpu}, {name: nic, resourceClaimTemplateName: nic}]
  initContainers:
  - {name: proxy, image: "proxy:1", restartPolicy: Always, args: [SECRET], resources: {requests: {cpu: 100m}}}
  containers:
  - name: main
    image: shop:1
    command: [run, --password, SECRET]
    env:
    - {name: TOKEN, value: SECRET}
    - {name: GOMEMLIMIT, valueFrom: {resourceFieldRef: {resource: limits.memory, divisor: "2"}}}
    envFrom: [{secretRef: {name: SECRET}}]
    livenessProbe: {httpGet: {port: 80, httpHeaders: [{name: Authorization, value: SECRET}]}}
    ports: [{containerPort: 80, hostPort: 8080, protocol: UDP, hostIP: 127.0.0.1}, {containerPort: 81}]
    resizePolicy: [{resourceName: memory, restartPolicy: RestartContainer}]
    resources: {requests: {cpu: 500m, memory: 1Gi}, limits: {memory: 2Gi}}
  affinity:
    nodeAffinity:
      requiredDuringSchedulingIgnoredDuringExecution:
        nodeSelectorTerms:
        - matchExpressions: [{key: pool, operator: In, values: [spot]}]
          matchFields: [{key: metadata.name, operator: NotIn, values: [n9]}]
      preferredDuringSchedulingIgnoredDuringExecution:
      - {weight: 5, preference: {matchExpressions: [{key: fast, operator: Exists}]}}
    podAffinity:
      requiredDuringSchedulingIgnoredDuringExecution:
      - {topologyKey: zone, labelSelector: {matchLabels: {app: db}}, namespaces: [data], namespaceSelector: {}}
  topologySpreadConstraints:
  - {maxSkew: 2, topologyKey: zone, whenUnsatisfiable: DoNotSchedule, labelSelector: {matchLabels: {app: web}},
     minDomains: 2, nodeAffinityPolicy: Ignore, nodeTaintsPolicy: Honor, matchLabelKeys: [track]}
  volumes:
  - {name: token, secret: {secretName: SECRET}}
  - {name: host, hostPath: {path: /SECRET}}
  - {name: memory, emptyDir: {medium: Memory}}
  - {name: data, persistentVolumeClaim: {claimName: data}}
  - {name: scratch, ephemeral: {volumeClaimTemplate: {spec: {resources: {requests: {storage: 1Gi}}}}}}
  - {name: ebs, awsElasticBlockStore: {volumeID: vol-1}}
  - {name: gce, gcePersistentDisk: {pdName: disk-1, readOnly: true}}
  - {name: azure, azureDisk: {diskURI: disk-2}}
  - {name: cinder, cinder: {volumeID: disk-3, secretRef: {name: SECRET}}}
  - {name: portworx, portworxVolume: {volumeID: disk-4}}
  - {name: vsphere, vsphereVolume: {volumePath: disk-5}}
  - {name: iscsi, iscsi: {iqn: disk-6, readOnly: true, targetPortal: SECRET}}
  - {name: rbd, rbd: {image: disk-7, pool: fast, monitors: [m1], readOnly: true, keyring: SECRET}}
status:
  phase: Running
  startTime: "2025-03-04T11:00:00Z"
  nominatedNodeName: n2
  conditions:
  - {type: Ready, status: "True", lastTransitionTime: "2025-03-04T11:01:00Z"}
  - {type: PodScheduled, status: "False", reason: Unschedulable, message: no room}
  initContainerStatuses: [{name: proxy, state: {terminated: {reason: OOMKilled}}}]
  containerStatuses:
  - name: main
    restartCount: 3
    allocatedResources: {cpu: 400m}
    resources: {requests: {cpu: 400m}}
    lastState: {terminated: {reason: OOMKilled, finishedAt: "2025-03-04T11:30:00Z", message: SECRET}}
---
apiVersion: apps/v1
kind: Deployment
metadata: {name: web, namespace: shop}
spec:
  replicas: 3
  selector: {matchLabels: {app: web}, matchExpressions: [{key: track, operator: Exists}]}
  template:
    metadata: {labels: {app: web, track: stable}, annotations: {checksum/secret: SECRET}}
    spec:
      containers: [{name: main, image: "shop:1", env: [{name: A, value: SECRET -Xmx1g}], resources: {limits: {cpu: "1"}}}]
      affinity:
        podAntiAffinity:
          preferredDuringSchedulingIgnoredDuringExecution:
          - weight: 9
            podAffinityTerm:
              {topologyKey: kubernetes.io/hostname, labelSelector: {}, matchLabelKeys: [app], mismatchLabelKeys: [track]}
status: {observedGeneration: 1, replicas: 2, readyReplicas: 1, updatedReplicas: 2}
---
apiVersion: apps/v1
kind: StatefulSet
metadata: {name: db, namespace: shop}
spec:
  ordinals: {start: 4}
  template: {metadata: {labels: {app: db}}, spec: {containers: [{name: main, image: db}]}}
  volumeClaimTemplates: [{metadata: {name: data}, spec: {storageClassName: fast, resources: {requests: {storage: 5Gi}}}}]
status: {updateRevision: db-2}
---
apiVersion: batch/v1
kind: Job
metadata: {name: train, namespace: shop}
spec:
  parallelism: 4
  completions: 5
  suspend: false
  template:
    metadata: {labels: {scheduling.x-k8s.io/pod-group: train}}
    spec: {containers: [{name: main, image: train, resources: {requests: {cpu: 250m}}}]}
status: {succeeded: 3, conditions: [{type: Failed, status: "False", message: SECRET}]}
---
{apiVersion: apps/v1, kind: ReplicaSet, metadata: {name: web-1, namespace: shop, uid: set-1}, spec: {replicas: 0}}
---
{apiVersion: apps/v1, kind: DaemonSet, metadata: {name: logs, namespace: shop}, spec: {template: {spec: {hostNetwork: true}}}}
---
{apiVersion: v1, kind: ReplicationController, metadata: {name: old, namespace: shop}, spec: {selector: {app: old}}}
---
{apiVersion: v1, kind: Namespace, metadata: {name: shop, labels: {team: shop}}}
---
{apiVersion: v1, kind: Service, metadata: {name: web, namespace: shop}, spec: {selector: {app: web}, clusterIP: SECRET}}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata: {name: web, namespace: shop}
spec: {selector: {matchLabels: {app: web}}, minAvailable: 50%}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata: {name: db, namespace: shop}
spec: {selector: {matchLabels: {app: db}}, maxUnavailable: 1}
status: {disruptionsAllowed: 1, disruptedPods: {db-4: "2025-03-04T11:00:00Z"}}
---
{apiVersion: scheduling.k8s.io/v1, kind: PriorityClass, metadata: {name: high}, value: 10, globalDefault: true,
 preemptionPolicy: Never, description: SECRET}
---
{apiVersion: node.k8s.io/v1, kind: RuntimeClass, metadata: {name: sandbox}, overhead: {podFixed: {cpu: 50m}},
 scheduling: {nodeSelector: {pool: spot}, tolerations: [{operator: Exists}]}}
---
apiVersion: v1
kind: LimitRange
metadata: {name: usual, namespace: shop}
spec:
  limits:
  - {type: Container, min: {cpu: 10m}, max: {cpu: "4"}, default: {cpu: "1"}, defaultRequest: {cpu: 100m},
     maxLimitRequestRatio: {cpu: "20"}}
---
apiVersion: v1
kind: PersistentVolumeClaim
metadata: {name: data, namespace: shop, resourceVersion: "7", annotations: {pv.kubernetes.io/bind-completed: "yes"}}
spec: {storageClassName: fast, accessModes: [ReadWriteOnce], volumeMode: Block, volumeAttributesClassName: gold,
       resources: {requests: {storage: 5Gi}}, selector: {matchLabels: {tier: gold}}, volumeName: disk}
status: {phase: Bound}
---
apiVersion: v1
kind: PersistentVolume
metadata: {name: disk}
spec:
  storageClassName: fast
  accessModes: [ReadWriteOnce]
  capacity: {storage: 5Gi}
  claimRef: {namespace: shop, name: data, uid: claim-1}
  mountOptions: [password=SECRET]
  nodeAffinity: {required: {nodeSelectorTerms: [{matchExpressions: [{key: pool, operator: Exists}]}]}}
  csi: {driver: disks.example.com, volumeHandle: disk-8, volumeAttributes: {key: SECRET}}
status: {phase: Bound}
---
{apiVersion: storage.k8s.io/v1, kind: StorageClass, metadata: {name: fast}, provisioner: disks.example.com,
 volumeBindingMode: WaitForFirstConsumer, parameters: {key: SECRET},
 allowedTopologies: [{matchLabelExpressions: [{key: pool, values: [spot]}]}]}
---
{apiVersion: storage.k8s.io/v1, kind: CSIStorageCapacity, metadata: {name: a, namespace: shop}, storageClassName: fast,
 nodeTopology: {matchLabels: {pool: spot}}, capacity: 100Gi, maximumVolumeSize: 50Gi}
---
{apiVersion: storage.k8s.io/v1, kind: CSIDriver, metadata: {name: disks.example.com}, spec: {storageCapacity: true}}
---
{apiVersion: storage.k8s.io/v1, kind: CSINode, metadata: {name: n1},
 spec: {drivers: [{name: disks.example.com, allocatable: {count: 8}}]}}
---
{apiVersion: storage.k8s.io/v1, kind: VolumeAttachment, metadata: {name: a},
 spec: {nodeName: n1, source: {persistentVolumeName: disk}}, status: {attachmentMetadata: {key: SECRET}}}
---
{apiVersion: scheduling.x-k8s.io/v1alpha1, kind: PodGroup, metadata: {name: train, namespace: shop},
 spec: {minMember: 2, minResources: {cpu: 500m}, scheduleTimeoutSeconds: 30}, status: {phase: Pending}}
---
{apiVersion: scheduling.x-k8s.io/v1alpha1, kind: ElasticQuota, metadata: {name: shop, namespace: shop},
 spec: {min: {cpu: "20", memory: 64Gi}, max: {cpu: "40"}}, status: {used: {cpu: "2"}}}
---
apiVersion: topology.node.k8s.io/v1alpha2
kind: NodeResourceTopology
metadata: {name: n2}
attributes: [{name: topologyManagerPolicy, value: single-numa-node}]
zones: [{name: node-0, type: Node, resources: [{name: cpu, capacity: "8", allocatable: "8", available: "6"}]}]
---
apiVersion: placement-policy.scheduling.x-k8s.io/v1alpha1
kind: PlacementPolicy
metadata: {name: spot, namespace: shop}
spec:
  weight: 10
  enforcementMode: BestEffort
  podSelector: {matchLabels: {app: web}}
  nodeSelector: {matchLabels: {pool: spot}}
  policy: {action: Must, targetSize: 40%}
---
{apiVersion: scaling.autoscaling.custom/v1, kind: HybridScaler, metadata: {name: web, namespace: shop},
 spec: {scaleTargetRef: {kind: Deployment, name: web}, maxReplicas: 9, resourcePolicy: {maxAllowed: {cpu: "2"}}},
 status: {replicas: 3, learningState: cGxpbXNvbGw=}}
---
{apiVersion: autoscaling/v2, kind: HorizontalPodAutoscaler, metadata: {name: db, namespace: shop},
 spec: {scaleTargetRef: {apiVersion: apps/v1, kind: StatefulSet, name: db},
        metrics: [{external: SECRET}, {resource: {name: cpu, target: {type: Utilization}}},
                  {containerResource: {name: memory, container: main, target: {type: AverageValue}}}]}}
---
{apiVersion: keda.sh/v1alpha1, kind: ScaledObject, metadata: {name: web, namespace: shop},
 spec: {scaleTargetRef: {name: web},
        triggers: [{type: cpu, metricType: AverageValue, metadata: {containerName: main}},
                   {type: redis, metadata: {password: SECRET}}]}}
---
{apiVersion: argoproj.io/v1alpha1, kind: Rollout, metadata: {name: cart, namespace: shop},
 spec: {replicas: 0, strategy: {canary: {}}, template: {spec: {containers: [{name: main, command: [java, -DSECRET]}]}}},
 status: {observedGeneration: "2", stableRS: a, currentPodHash: b}}
---
{apiVersion: batch/v1, kind: CronJob, metadata: {name: report, namespace: shop},
 spec: {jobTemplate: {spec: {template: {spec: {containers: [{name: main, args: [-Xmx2g, SECRET]}]}}}}}}
---
{apiVersion: autoscaling.k8s.io/v1, kind: VerticalPodAutoscaler, metadata: {name: db, namespace: shop},
 spec: {targetRef: {kind: StatefulSet, name: db}, updatePolicy: {updateMode: "Off"}}}
---
{apiVersion: v1, kind: ResourceQuota, metadata: {name: shop, namespace: shop}, status: {used: {cpu: "2"}},
 spec: {hard: {cpu: "50"}, scopes: [NotTerminating],
        scopeSelector: {matchExpressions: [{scopeName: PriorityClass, operator: In, values: [high]}]}}}
---
{apiVersion: scheduling.volcano.sh/v1beta1, kind: PodGroup, metadata: {name: volcano, namespace: shop},
 spec: {minMember: 2, minTaskMember: {worker: 2}, minResources: {cpu: "2"}, queue: team, priorityClassName: high,
        networkTopology: {mode: soft, highestTierAllowed: 2},
        subGroupPolicy: [{name: stage, labelSelector: {matchLabels: {a: b}}, matchLabelKeys: [stage], subGroupSize: 2,
                          minSubGroups: 1, networkTopology: {highestTierName: rack}}]},
 status: {phase: Running, running: 1, succeeded: 1, failed: 1, conditions: [{type: Scheduled, status: "True"}]}}
---
{apiVersion: scheduling.volcano.sh/v1beta1, kind: Queue, metadata: {name: team}, status: {state: Closed},
 spec: {weight: 2, capability: {cpu: "9"}, deserved: {cpu: "4"}, guarantee: {resource: {cpu: "1"}}, reclaimable: false,
        parent: all, priority: 3}}
---
{apiVersion: topology.volcano.sh/v1alpha1, kind: HyperNode, metadata: {name: rack},
 spec: {tier: 1, tierName: rack, members: [{type: Node, selector: {exactMatch: {name: n1}}},
                                           {type: Node, selector: {regexMatch: {pattern: "^n"}}},
                                           {type: HyperNode, selector: {labelMatch: {matchLabels: {a: b}}}}]}}
---
{apiVersion: scheduling.run.ai/v2alpha2, kind: PodGroup, metadata: {name: kai, namespace: shop},
 spec: {minMember: 3, minSubGroup: 1, queue: team, priorityClassName: train, preemptibility: non-preemptible,
        topologyConstraint: {topology: network, requiredTopologyLevel: block, preferredTopologyLevel: rack},
        subGroups: [{name: all}, {name: workers, parent: all, minMember: 2, topologyConstraint: {requiredTopologyLevel: rack}}]}}
---
{apiVersion: scheduling.run.ai/v2, kind: Queue, metadata: {name: all},
 spec: {parentQueue: top, priority: 7, preemptMinRuntime: 5m, reclaimMinRuntime: 1h,
        resources: {gpu: {quota: 8, limit: 16, overQuotaWeight: 2}, cpu: {quota: -1}, memory: {limit: 1000}}}}
---
{apiVersion: kai.scheduler/v1alpha1, kind: Topology, metadata: {name: network}, spec: {levels: [{nodeLabel: block}]}}
---
{apiVersion: scheduling.k8s.io/v1beta1, kind: PodGroup, metadata: {name: native, namespace: shop},
 spec: {schedulingPolicy: {gang: {minCount: 2}}, schedulingConstraints: {topology: [{key: rack}]}, priority: 5,
        disruptionMode: {all: {}}, preemptionPolicy: Never, resourceClaims: [{name: SECRET}]}}
---
{apiVersion: scheduling.k8s.io/v1alpha1, kind: Workload, metadata: {name: native, namespace: shop},
 spec: {podGroups: [{name: workers, policy: {gang: {minCount: 2}}}]}}
---
{apiVersion: autoscaling.x-k8s.io/v1, kind: ProvisioningRequest, metadata: {name: train, namespace: shop},
 spec: {provisioningClassName: check-capacity.autoscaling.x-k8s.io, podSets: [{podTemplateRef: {name: train}, count: 2}]}}
---
{apiVersion: v1, kind: PodTemplate, metadata: {name: train, namespace: shop},
 template: {metadata: {annotations: {scheduling.k8s.io/group-name: volcano, volcano.sh/task-spec: worker}},
            spec: {activeDeadlineSeconds: 60, containers: [{name: main, args: [SECRET]}]}}}
---
apiVersion: resource.k8s.io/v1
kind: DeviceClass
metadata: {name: gpu}
spec: {selectors: [{cel: {expression: "device.driver == 'gpu.example.com'"}}], extendedResourceName: example.com/gpu}
---
apiVersion: resource.k8s.io/v1
kind: ResourceSlice
metadata: {name: cards}
spec:
  driver: gpu.example.com
  pool: {name: rack, generation: 2, resourceSliceCount: 1}
  perDeviceNodeSelection: true
  sharedCounters: [{name: card, counters: {memory: {value: 80Gi}}}]
  devices:
  - name: half
    nodeSelector: {nodeSelectorTerms: [{matchExpressions: [{key: rack, operator: In, values: [a]}]}]}
    attributes: {model: {string: H100}, driverVersion: {version: 580.65.6}}
    capacity: {memory: {value: 40Gi, requestPolicy: {default: 10Gi, validRange: {min: 10Gi, step: 10Gi}}}}
    allowMultipleAllocations: true
    consumesCounters: [{counterSet: card, counters: {memory: {value: 40Gi}}}]
    taints: [{key: hot, effect: NoSchedule}]
    bindsToNode: true
    bindingConditions: [Attached]
    bindingFailureConditions: [Lost]
---
apiVersion: resource.k8s.io/v1alpha3
kind: DeviceTaintRule
metadata: {name: repair}
spec: {deviceSelector: {driver: gpu.example.com, pool: rack, device: half}, taint: {key: repair, effect: NoExecute}}
---
apiVersion: resource.k8s.io/v1
kind: ResourceClaimTemplate
metadata: {name: nic, namespace: shop}
spec:
  spec:
    devices:
      requests: [{name: nic, firstAvailable: [{name: all, deviceClassName: nic, allocationMode: All}]}]
      constraints: [{requests: [nic], distinctAttribute: example.com/port}]
---
apiVersion: resource.k8s.io/v1
kind: ResourceClaim
metadata: {name: gpu, namespace: shop}
spec:
  devices:
    requests:
    - name: gpu
      exactly:
        deviceClassName: gpu
        count: 2
        capacity: {requests: {memory: 10Gi}}
        tolerations: [{key: hot, operator: Exists, tolerationSeconds: 60}]
status:
  reservedFor: [{resource: pods, name: web, uid: "1"}]
  allocation:
    nodeSelector: {nodeSelectorTerms: [{matchFields: [{key: metadata.name, operator: In, values: [n1]}]}]}
    devices:
      results: [{request: gpu, driver: gpu.example.com, pool: rack, device: half, consumedCapacity: {memory: 10Gi}}]
      config: [{source: FromClaim, opaque: {driver: gpu.example.com, parameters: {token: SECRET}}}]

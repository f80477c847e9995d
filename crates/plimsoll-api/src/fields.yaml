# Every field that Plimsoll reads of the kinds that it has no CRD for. Nothing else goes into a snapshot.
#
# A bare name stands for the field's whole value, and `{}` for the mere fact that it is there. A list is described by
# its items. Of `annotations`, only the keys in wire/meta.rs count. Of a container's `command`, `args` and `env`, a
# snapshot keeps only `derivedHeap`. A node's `status.addresses` is left out on purpose:
# it serves only to match live sources of load, and a snapshot is made to be shared.

parts:
  metadata: &metadata
    { name, generateName, namespace, uid, resourceVersion, generation, creationTimestamp, deletionTimestamp, labels,
      annotations, ownerReferences: { apiVersion, kind, name, uid, controller } }
  expressions: &expressions { key, operator, values }
  selector: &selector { matchLabels, matchExpressions: *expressions }
  nodeTerm: &nodeTerm { matchExpressions: *expressions, matchFields: *expressions }
  podTerm: &podTerm
    { topologyKey, labelSelector: *selector, namespaceSelector: *selector, namespaces, matchLabelKeys,
      mismatchLabelKeys }
  podRules: &podRules
    requiredDuringSchedulingIgnoredDuringExecution: *podTerm
    preferredDuringSchedulingIgnoredDuringExecution: { weight, podAffinityTerm: *podTerm }
  tolerations: &tolerations { key, operator, value, effect }
  resources: &resources { requests, limits }
  conditions: &conditions { type, status, reason, lastTransitionTime }
  disks: &disks
    awsElasticBlockStore: { volumeID, readOnly }
    gcePersistentDisk: { pdName, readOnly }
    azureDisk: { diskURI, readOnly }
    cinder: { volumeID, readOnly }
    portworxVolume: { volumeID, readOnly }
    vsphereVolume: { volumePath }
    iscsi: { iqn, readOnly }
    rbd: { image, pool, monitors, readOnly }
  terms: &terms { storageClassName, accessModes, volumeMode, volumeAttributesClassName }
  claim: &claim
    metadata: *metadata
    spec: { <<: *terms, resources: *resources, selector: *selector, volumeName }
    status: { phase }
  containers: &containers
    { name, image, resources: *resources, ports: { containerPort, hostPort, protocol, hostIP }, restartPolicy,
      resizePolicy: { resourceName, restartPolicy }, restartPolicyRules: { action },
      volumeMounts: { bindMountOptions }, command, args,
      env: { name, value, valueFrom: { resourceFieldRef: { resource, divisor } } }, derivedHeap }
  containerState: &containerState { terminated: { reason, finishedAt } }
  containerStatuses: &containerStatuses
    { name, allocatedResources, resources: *resources, restartCount, state: *containerState,
      lastState: *containerState }
  podSpec: &podSpec
    <<: { nodeName, schedulerName, priority, priorityClassName, runtimeClassName, preemptionPolicy, overhead,
          hostNetwork, hostUsers, nodeSelector, terminationGracePeriodSeconds, restartPolicy }
    initContainers: *containers
    containers: *containers
    resources: *resources
    tolerations: *tolerations
    affinity:
      nodeAffinity:
        requiredDuringSchedulingIgnoredDuringExecution: { nodeSelectorTerms: *nodeTerm }
        preferredDuringSchedulingIgnoredDuringExecution: { weight, preference: *nodeTerm }
      podAffinity: *podRules
      podAntiAffinity: *podRules
    topologySpreadConstraints:
      { maxSkew, topologyKey, whenUnsatisfiable, labelSelector: *selector, minDomains, nodeAffinityPolicy,
        nodeTaintsPolicy, matchLabelKeys }
    volumes:
      { <<: *disks, name, persistentVolumeClaim: { claimName }, ephemeral: { volumeClaimTemplate: *claim },
        hostPath: {}, emptyDir: { medium } }
    schedulingGates: { name }
    resourceClaims: { name, resourceClaimName, resourceClaimTemplateName }
    activeDeadlineSeconds:
    schedulingGroup: { podGroupName }
    workloadRef: { name, podGroup, podGroupReplicaKey }
  gangPolicy: &gangPolicy { gang: { minCount } }
  nativeGroup: &nativeGroup
    { name, policy: *gangPolicy, schedulingPolicy: *gangPolicy, schedulingConstraints: { topology: { key } },
      resourceClaims: {}, disruptionMode: { single: {}, all: {} }, priorityClassName, priority,
      preemptionPolicy, parentCompositePodGroupName }
  batchStatus: &batchStatus { phase, running, succeeded, failed, conditions: { <<: *conditions, message } }
  tiers: &tiers { mode, highestTierAllowed, highestTierName }
  levels: &levels { topology, requiredTopologyLevel, preferredTopologyLevel }
  share: &share { quota, limit, overQuotaWeight }
  node: &node
    metadata: *metadata
    spec: { providerID, unschedulable, taints: { key, value, effect } }
    status: { capacity, allocatable, conditions: *conditions, images: { names, sizeBytes }, declaredFeatures }
  workloadSpec: &workloadSpec
    { replicas, selector: *selector, template: { metadata: *metadata, spec: *podSpec }, ordinals: { start },
      volumeClaimTemplates: *claim, parallelism, completions, suspend, minReadySeconds,
      strategy: { type, rollingUpdate: { maxSurge } }, scheduling: *nativeGroup, activeDeadlineSeconds }
  workloadStatus: &workloadStatus
    { observedGeneration, replicas, readyReplicas, updatedReplicas, updateRevision, succeeded, conditions: *conditions }
  workload: &workload { spec: *workloadSpec, status: *workloadStatus }
  celSelectors: &celSelectors { cel: { expression } }
  deviceTaint: &deviceTaint { key, value, effect }
  deviceReach: &deviceReach { nodeName, allNodes, nodeSelector: { nodeSelectorTerms: *nodeTerm } }
  deviceCapacity: &deviceCapacity { value, requestPolicy: { default, validValues, validRange: { min, max, step } } }
  sliceSpec: &sliceSpec
    <<: [*deviceReach, { driver, perDeviceNodeSelection }]
    pool: { name, generation, resourceSliceCount }
    sharedCounters: { name, counters }
    devices:
      { <<: *deviceReach, name, attributes, allowMultipleAllocations, taints: *deviceTaint, bindsToNode,
        capacity: { memory: *deviceCapacity, "*": *deviceCapacity },
        consumesCounters: { counterSet, counters }, bindingConditions, bindingFailureConditions,
        nodeAllocatableResources: {} }
  deviceRequest: &deviceRequest
    { name, deviceClassName, selectors: *celSelectors, allocationMode, count, adminAccess, capacity: { requests },
      tolerations: { <<: *tolerations, tolerationSeconds }, derivedAttributes: {} }
  # Opaque configuration decides nothing, and may hold secrets.
  claimSpec: &claimSpec
    devices:
      requests: { name, exactly: *deviceRequest, firstAvailable: *deviceRequest }
      constraints: { requests, matchAttribute, distinctAttribute }
  target: &target { apiVersion, kind, name }
  resourceMetric: &resourceMetric
    { name, container, target: { type, averageUtilization, averageValue }, targetAverageUtilization }
  machinery: &machinery
    spec:
      <<: { clusterName, replicas, paused, providerID, providerIDList, failureDomains }
      template:
        metadata: *metadata
        spec:
          { infrastructureRef: { apiVersion, apiGroup, kind, name }, failureDomain,
            taints: { key, value, effect, propagation } }
    status:
      { nodeRef: { name }, replicas, updatedReplicas, conditions: *conditions, v1beta2: { conditions: *conditions },
        failureMessage, deprecated: { v1beta1: { failureMessage } } }

# Each kind also has these.
common: { apiVersion, kind, metadata: *metadata }

kinds:
  Node: *node
  Pod:
    spec: *podSpec
    status:
      { phase, conditions: { <<: *conditions, message }, startTime, nominatedNodeName, allocatedResources,
        resources: *resources, initContainerStatuses: *containerStatuses, containerStatuses: *containerStatuses,
        resourceClaimStatuses: { name, resourceClaimName }, extendedResourceClaimStatus: { resourceClaimName } }
  Namespace: {}
  Service: { spec: { selector } }
  PodDisruptionBudget:
    spec: { selector: *selector, minAvailable, maxUnavailable, unhealthyPodEvictionPolicy }
    status: { disruptionsAllowed, currentHealthy, desiredHealthy, disruptedPods }

  Deployment: *workload
  ReplicaSet: *workload
  StatefulSet: *workload
  DaemonSet: *workload
  Job: *workload
  CronJob: { spec: { jobTemplate: { spec: *workloadSpec } } }
  Rollout: { spec: *workloadSpec, status: { <<: *workloadStatus, currentPodHash, stableRS } }
  ReplicationController: { spec: { <<: *workloadSpec, selector }, status: *workloadStatus }

  PriorityClass: { value, globalDefault, preemptionPolicy }
  RuntimeClass: { overhead: { podFixed }, scheduling: { nodeSelector, tolerations: *tolerations } }
  LimitRange: { spec: { limits: { type, min, max, default, defaultRequest, maxLimitRequestRatio } } }

  PersistentVolumeClaim: *claim
  PersistentVolume:
    spec:
      { <<: [*terms, *disks], capacity, claimRef: { namespace, name, uid },
        nodeAffinity: { required: { nodeSelectorTerms: *nodeTerm } }, csi: { driver, volumeHandle } }
    status: { phase }
  StorageClass: { provisioner, volumeBindingMode, allowedTopologies: { matchLabelExpressions: { key, values } } }
  CSIStorageCapacity: { storageClassName, nodeTopology: *selector, capacity, maximumVolumeSize }
  CSIDriver: { spec: { storageCapacity, preventPodSchedulingIfMissing } }
  CSINode: { spec: { drivers: { name, allocatable: { count } } } }
  VolumeAttachment: { spec: { nodeName, source: { persistentVolumeName } } }

  # A kind whose name several API groups use is listed with its group.
  PodGroup.scheduling.volcano.sh:
    spec:
      { minMember, minTaskMember, minResources, queue, priorityClassName, networkTopology: *tiers,
        subGroupPolicy:
          { name, labelSelector: *selector, matchLabelKeys, subGroupSize, minSubGroups, networkTopology: *tiers } }
    status: *batchStatus
  Queue.scheduling.volcano.sh:
    spec: { weight, capability, deserved, guarantee: { resource }, reclaimable, parent, priority }
    status: { state }
  HyperNode:
    spec:
      { tier, tierName,
        members: { type, selector: { exactMatch: { name }, regexMatch: { pattern }, labelMatch: *selector } } }
  PodGroup.scheduling.run.ai:
    spec:
      { minMember, minSubGroup, queue, priorityClassName, preemptibility, topologyConstraint: *levels,
        subGroups: { name, parent, minMember, minSubGroup, topologyConstraint: *levels } }
  Queue.scheduling.run.ai:
    spec:
      { parentQueue, priority, preemptMinRuntime, reclaimMinRuntime,
        resources: { gpu: *share, cpu: *share, memory: *share } }
  Topology.kai.scheduler: { spec: { levels: { nodeLabel } } }
  PodGroup.scheduling.k8s.io: { spec: *nativeGroup, status: *batchStatus }
  Workload.scheduling.k8s.io: { spec: { podGroups: *nativeGroup } }
  ProvisioningRequest:
    spec: { provisioningClassName, podSets: { podTemplateRef: { name }, count } }
    status: *batchStatus
  PodTemplate: { template: { metadata: *metadata, spec: *podSpec } }

  DeviceClass: { spec: { selectors: *celSelectors, extendedResourceName } }
  ResourceSlice: { spec: *sliceSpec }
  DeviceTaintRule:
    spec: { taint: *deviceTaint, deviceSelector: { driver, pool, device, deviceClassName, selectors: *celSelectors } }
  ResourceClaimTemplate: { spec: { spec: *claimSpec } }
  ResourceClaim:
    spec: *claimSpec
    status:
      reservedFor: { apiGroup, resource, name, uid }
      allocation:
        nodeSelector: { nodeSelectorTerms: *nodeTerm }
        devices: { results: { request, driver, pool, device, adminAccess, shareID, consumedCapacity } }

  NodeMetrics: { timestamp, usage }
  PodMetrics: { timestamp, containers: { name, usage } }

  HorizontalPodAutoscaler:
    spec:
      { scaleTargetRef: *target, minReplicas, maxReplicas, targetCPUUtilizationPercentage,
        metrics: { resource: *resourceMetric, containerResource: *resourceMetric } }
  ScaledObject:
    spec:
      { scaleTargetRef: *target, minReplicaCount, maxReplicaCount,
        triggers: { type, metricType, metadata: { type, containerName, value } } }
  VerticalPodAutoscaler: { spec: { targetRef: *target, updatePolicy: { updateMode } } }
  ResourceQuota:
    spec: { hard, scopes, scopeSelector: { matchExpressions: { scopeName, operator, values } } }
    status: { used }

  NodeGroup: { spec: { minSize, maxSize, hourlyPrice, template: *node, resourceSlices: *sliceSpec } }
  Cluster: { spec: { paused }, status: { conditions: *conditions, v1beta2: { conditions: *conditions } } }
  MachineDeployment: *machinery
  MachineSet: *machinery
  MachinePool: *machinery
  Machine: *machinery

  NodePool:
    spec:
      weight:
      limits:
      replicas:
      disruption: { consolidationPolicy, consolidateAfter, budgets: { nodes, reasons, schedule, duration } }
      template:
        metadata: { labels, annotations }
        spec:
          { nodeClassRef: { group, kind, name }, requirements: *expressions, expireAfter, terminationGracePeriod,
            taints: { key, value, effect }, startupTaints: { key, value, effect } }
    status: { conditions: { type, status, reason } }
  NodeClaim: { spec: { expireAfter }, status: { nodeName, providerID, conditions: { type, status, reason } } }
  EC2NodeClass:
    spec:
      { amiFamily, amiSelectorTerms: { alias }, blockDeviceMappings: { rootVolume, ebs: { volumeSize } },
        kubelet: { maxPods, podsPerCore, kubeReserved, systemReserved, evictionHard } }
    status: { subnets: { zone, zoneID } }
  AKSNodeClass: { spec: { maxPods, osDiskSizeGB } }

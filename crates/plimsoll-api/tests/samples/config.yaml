apiVersion: kubescheduler.config.k8s.io/v1
kind: KubeSchedulerConfiguration
podInitialBackoffSeconds: 1
podMaxBackoffSeconds: 10
clientConnection: {qps: 50, burst: 100}
leaderElection: {leaseDuration: 15s, renewDeadline: 10s, retryPeriod: 2s, resourceName: plimsoll}
profiles:
- schedulerName: plimsoll
  plugins:
    multiPoint:
      enabled:
      - {name: Coscheduling}
      - {name: NodeResourceTopologyMatch, weight: 2}
      - {name: NodeResourcesAllocatable, weight: 1}
      - {name: TargetLoadPacking, weight: 3}
      - {name: LoadVariationRiskBalancing, weight: 1}
      disabled: [{name: PrioritySort}]
  pluginConfig:
  - {name: Coscheduling, args: {permitWaitingTimeSeconds: 60, podGroupBackoffSeconds: 5}}
  - {name: DefaultPreemption, args: {minCandidateNodesPercentage: 10, minCandidateNodesAbsolute: 100}}
  - {name: InterPodAffinity, args: {hardPodAffinityWeight: 5}}
  - {name: VolumeBinding, args: {bindTimeoutSeconds: 600}}
  - {name: NodeResourcesAllocatable, args: {mode: Least, resources: [{name: cpu, weight: 1000}]}}
  - {name: NodeResourceTopologyMatch, args: {scoringStrategy: {type: MostAllocated, resources: [{name: cpu, weight: 3}]}}}
  - {name: TargetLoadPacking, args: {targetUtilization: 60, defaultRequests: {cpu: "1"}, defaultRequestsMultiplier: "1.5"}}
  - {name: LoadVariationRiskBalancing, args: {safeVarianceMargin: 1, safeVarianceSensitivity: 2}}
  - name: NodeResourcesFit
    args:
      scoringStrategy:
        type: RequestedToCapacityRatio
        resources: [{name: cpu, weight: 2}, {name: memory, weight: 1}]
        requestedToCapacityRatio: {shape: [{utilization: 0, score: 0}, {utilization: 100, score: 10}]}
  - name: PodTopologySpread
    args:
      defaultingType: List
      defaultConstraints: [{maxSkew: 1, topologyKey: topology.kubernetes.io/zone, whenUnsatisfiable: ScheduleAnyway}]

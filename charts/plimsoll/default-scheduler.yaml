# Values that make Plimsoll the default scheduler, with the plugins and weights of its own profile.
scheduler:
  enabled: true
  config:
    profiles:
    - schedulerName: default-scheduler
      plugins: &plugins
        multiPoint:
          enabled:
          - {name: Coscheduling}
          - {name: CapacityScheduling}
          - {name: LoadCeiling}
          - {name: placementpolicy, weight: 20}
          - {name: TaintToleration, weight: 12}
          - {name: NodeAffinity, weight: 8}
          - {name: InterPodAffinity, weight: 8}
          - {name: DynamicResources, weight: 8}
          - {name: DevicePacking, weight: 6}
          - {name: ReplicaSpread, weight: 3}
          - {name: NodeResourcesFit, weight: 2}
          disabled: [{name: PrioritySort}]
        filter:
          enabled: [{name: NodeResourceTopologyMatch}]
        # Quotas must have their say before priority does. Unlike in the built-in profile, a pod with no quota first looks
        # for victims that have none either.
        postFilter:
          enabled: [{name: Coscheduling}, {name: CapacityScheduling}]
        score:
          disabled: [{name: NodeResourcesBalancedAllocation}]
      pluginConfig: &args
      - {name: NodeResourcesFit, args: {scoringStrategy: {type: MostAllocated}}}
      - {name: NodeResourceTopologyMatch, args: {discardReservedNodes: true}}
    # For the pods that already name it.
    - {schedulerName: plimsoll, plugins: *plugins, pluginConfig: *args}

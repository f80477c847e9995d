apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: podgroups.scheduling.x-k8s.io
spec:
  group: scheduling.x-k8s.io
  names:
    kind: PodGroup
    plural: podgroups
    shortNames:
    - pg
    - pgs
    singular: podgroup
  scope: Namespaced
  versions:
  - additionalPrinterColumns:
    - jsonPath: .status.phase
      name: Phase
      type: string
    - jsonPath: .spec.minMember
      name: MinMember
      type: integer
    - jsonPath: .status.running
      name: Running
      type: integer
    - jsonPath: .status.succeeded
      name: Succeeded
      type: integer
    - jsonPath: .status.failed
      name: Failed
      type: integer
    - jsonPath: .metadata.creationTimestamp
      name: Age
      type: date
    name: v1alpha1
    schema:
      openAPIV3Schema:
        description: Pods that are bound together or not at all.
        properties:
          spec:
            description: The terms on which the group's pods are scheduled.
            properties:
              minMember:
                description: How many members must have a place before any is bound.
                format: int32
                minimum: 1.0
                nullable: true
                type: integer
              minResources:
                additionalProperties:
                  minimum: 0.0
                  pattern: ^\+?([0-9]+(\.[0-9]*)?|\.[0-9]+)([KMGTPE]i|[numkMGTPE]|[eE][+-]?[0-9]+)?$
                  x-kubernetes-int-or-string: true
                description: What the cluster must have free in all before the group is tried.
                type: object
              scheduleTimeoutSeconds:
                description: How long room is held for the group while it is not wholly bound.
                format: int32
                minimum: 0.0
                nullable: true
                type: integer
            type: object
          status:
            description: How far the group has got.
            nullable: true
            properties:
              failed:
                description: Members in the phase Failed.
                type: integer
              occupiedBy:
                description: The controller of its members, as namespace/name.
                type: string
              phase:
                description: Pending, Scheduling, Running, Finished or Failed.
                type: string
              running:
                description: Members in the phase Running.
                type: integer
              scheduleStartTime:
                description: When it first had enough members.
                format: date-time
                type: string
              succeeded:
                description: Members in the phase Succeeded.
                type: integer
            type: object
        required:
        - spec
        title: PodGroup
        type: object
    served: true
    storage: true
    subresources:
      status: {}
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: elasticquotas.scheduling.x-k8s.io
spec:
  group: scheduling.x-k8s.io
  names:
    kind: ElasticQuota
    plural: elasticquotas
    shortNames:
    - eq
    - eqs
    singular: elasticquota
  scope: Namespaced
  versions:
  - additionalPrinterColumns:
    - jsonPath: .status.used
      name: Used
      type: string
    - jsonPath: .spec.min
      name: Min
      type: string
    - jsonPath: .spec.max
      name: Max
      type: string
    - jsonPath: .metadata.creationTimestamp
      name: Age
      type: date
    name: v1alpha1
    schema:
      openAPIV3Schema:
        description: A namespace's guaranteed share of the cluster, and how much more it may borrow.
        properties:
          spec:
            description: What the namespace's pods may request.
            properties:
              max:
                additionalProperties:
                  minimum: 0.0
                  pattern: ^\+?([0-9]+(\.[0-9]*)?|\.[0-9]+)([KMGTPE]i|[numkMGTPE]|[eE][+-]?[0-9]+)?$
                  x-kubernetes-int-or-string: true
                description: The ceiling. What is not listed is unlimited.
                type: object
              min:
                additionalProperties:
                  minimum: 0.0
                  pattern: ^\+?([0-9]+(\.[0-9]*)?|\.[0-9]+)([KMGTPE]i|[numkMGTPE]|[eE][+-]?[0-9]+)?$
                  x-kubernetes-int-or-string: true
                description: The guaranteed share. What is not listed is 0.
                type: object
            type: object
          status:
            description: How much of the quota is in use.
            nullable: true
            properties:
              used:
                additionalProperties:
                  minimum: 0.0
                  pattern: ^\+?([0-9]+(\.[0-9]*)?|\.[0-9]+)([KMGTPE]i|[numkMGTPE]|[eE][+-]?[0-9]+)?$
                  x-kubernetes-int-or-string: true
                description: The requests of the namespace's running pods.
                type: object
            type: object
        required:
        - spec
        title: ElasticQuota
        type: object
    served: true
    storage: true
    subresources:
      status: {}
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  annotations:
    api-approved.kubernetes.io: https://github.com/kubernetes/enhancements/pull/1870
  name: noderesourcetopologies.topology.node.k8s.io
spec:
  group: topology.node.k8s.io
  names:
    kind: NodeResourceTopology
    plural: noderesourcetopologies
    shortNames:
    - node-res-topo
    singular: noderesourcetopology
  scope: Cluster
  versions:
  - additionalPrinterColumns:
    - jsonPath: .attributes[?(@.name=="topologyManagerPolicy")].value
      name: Policy
      type: string
    - jsonPath: .attributes[?(@.name=="topologyManagerScope")].value
      name: Scope
      type: string
    - jsonPath: .metadata.creationTimestamp
      name: Age
      type: date
    name: v1alpha2
    schema:
      openAPIV3Schema:
        description: What is free in each NUMA zone of the node of the same name.
        properties:
          attributes:
            description: The kubelet's settings, and the fingerprint of its pods.
            items:
              description: A named value.
              properties:
                name:
                  description: Its name.
                  type: string
                value:
                  description: Its value.
                  type: string
              required:
              - name
              - value
              type: object
            type: array
          topologyPolicies:
            description: The policy and scope in their older form, such as SingleNUMANodePodLevel.
            items:
              type: string
            type: array
          zones:
            description: The parts of the machine.
            items:
              description: A part of a machine.
              properties:
                attributes:
                  description: Whatever else the exporter knows of it.
                  items:
                    description: A named value.
                    properties:
                      name:
                        description: Its name.
                        type: string
                      value:
                        description: Its value.
                        type: string
                    required:
                    - name
                    - value
                    type: object
                  type: array
                costs:
                  description: How far it is to each zone.
                  items:
                    description: The distance to a zone.
                    properties:
                      name:
                        description: That zone's name.
                        type: string
                      value:
                        description: The distance, as the kernel gives it.
                        format: int64
                        type: integer
                    required:
                    - name
                    - value
                    type: object
                  type: array
                name:
                  description: For a NUMA zone, `node-` and its id.
                  type: string
                parent:
                  description: The zone that contains it.
                  nullable: true
                  type: string
                resources:
                  description: What it has.
                  items:
                    description: One resource of a zone.
                    properties:
                      allocatable:
                        description: What pods may have in all.
                        minimum: 0.0
                        pattern: ^\+?([0-9]+(\.[0-9]*)?|\.[0-9]+)([KMGTPE]i|[numkMGTPE]|[eE][+-]?[0-9]+)?$
                        x-kubernetes-int-or-string: true
                      available:
                        description: What no pod has yet.
                        minimum: 0.0
                        pattern: ^\+?([0-9]+(\.[0-9]*)?|\.[0-9]+)([KMGTPE]i|[numkMGTPE]|[eE][+-]?[0-9]+)?$
                        x-kubernetes-int-or-string: true
                      capacity:
                        default: "0"
                        description: What the hardware has.
                        minimum: 0.0
                        nullable: true
                        pattern: ^\+?([0-9]+(\.[0-9]*)?|\.[0-9]+)([KMGTPE]i|[numkMGTPE]|[eE][+-]?[0-9]+)?$
                        x-kubernetes-int-or-string: true
                      name:
                        description: Such as `cpu`.
                        type: string
                    required:
                    - allocatable
                    - available
                    - name
                    type: object
                  type: array
                type:
                  description: For a NUMA zone, `Node`.
                  type: string
              required:
              - name
              - type
              type: object
            type: array
        required:
        - zones
        title: NodeResourceTopology
        type: object
    served: true
    storage: true
  - additionalPrinterColumns:
    - jsonPath: .attributes[?(@.name=="topologyManagerPolicy")].value
      name: Policy
      type: string
    - jsonPath: .attributes[?(@.name=="topologyManagerScope")].value
      name: Scope
      type: string
    - jsonPath: .metadata.creationTimestamp
      name: Age
      type: date
    name: v1alpha1
    schema:
      openAPIV3Schema:
        description: What is free in each NUMA zone of the node of the same name.
        properties:
          attributes:
            description: The kubelet's settings, and the fingerprint of its pods.
            items:
              description: A named value.
              properties:
                name:
                  description: Its name.
                  type: string
                value:
                  description: Its value.
                  type: string
              required:
              - name
              - value
              type: object
            type: array
          topologyPolicies:
            description: The policy and scope in their older form, such as SingleNUMANodePodLevel.
            items:
              type: string
            type: array
          zones:
            description: The parts of the machine.
            items:
              description: A part of a machine.
              properties:
                attributes:
                  description: Whatever else the exporter knows of it.
                  items:
                    description: A named value.
                    properties:
                      name:
                        description: Its name.
                        type: string
                      value:
                        description: Its value.
                        type: string
                    required:
                    - name
                    - value
                    type: object
                  type: array
                costs:
                  description: How far it is to each zone.
                  items:
                    description: The distance to a zone.
                    properties:
                      name:
                        description: That zone's name.
                        type: string
                      value:
                        description: The distance, as the kernel gives it.
                        format: int64
                        type: integer
                    required:
                    - name
                    - value
                    type: object
                  type: array
                name:
                  description: For a NUMA zone, `node-` and its id.
                  type: string
                parent:
                  description: The zone that contains it.
                  nullable: true
                  type: string
                resources:
                  description: What it has.
                  items:
                    description: One resource of a zone.
                    properties:
                      allocatable:
                        description: What pods may have in all.
                        minimum: 0.0
                        pattern: ^\+?([0-9]+(\.[0-9]*)?|\.[0-9]+)([KMGTPE]i|[numkMGTPE]|[eE][+-]?[0-9]+)?$
                        x-kubernetes-int-or-string: true
                      available:
                        description: What no pod has yet.
                        minimum: 0.0
                        pattern: ^\+?([0-9]+(\.[0-9]*)?|\.[0-9]+)([KMGTPE]i|[numkMGTPE]|[eE][+-]?[0-9]+)?$
                        x-kubernetes-int-or-string: true
                      capacity:
                        default: "0"
                        description: What the hardware has.
                        minimum: 0.0
                        nullable: true
                        pattern: ^\+?([0-9]+(\.[0-9]*)?|\.[0-9]+)([KMGTPE]i|[numkMGTPE]|[eE][+-]?[0-9]+)?$
                        x-kubernetes-int-or-string: true
                      name:
                        description: Such as `cpu`.
                        type: string
                    required:
                    - allocatable
                    - available
                    - name
                    type: object
                  type: array
                type:
                  description: For a NUMA zone, `Node`.
                  type: string
              required:
              - name
              - type
              type: object
            type: array
        required:
        - zones
        title: NodeResourceTopology
        type: object
    served: true
    storage: false
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: placementpolicies.placement-policy.scheduling.x-k8s.io
spec:
  group: placement-policy.scheduling.x-k8s.io
  names:
    kind: PlacementPolicy
    plural: placementpolicies
    singular: placementpolicy
  scope: Namespaced
  versions:
  - additionalPrinterColumns:
    - jsonPath: .spec.enforcementMode
      name: Mode
      type: string
    - jsonPath: .spec.policy.action
      name: Action
      type: string
    - jsonPath: .spec.policy.targetSize
      name: Target
      type: string
    - jsonPath: .spec.weight
      name: Weight
      type: integer
    - jsonPath: .metadata.creationTimestamp
      name: Age
      type: date
    name: v1alpha1
    schema:
      openAPIV3Schema:
        description: Keeps a share of some pods on, or off, a class of nodes.
        properties:
          spec:
            description: Which pods are split, between which nodes, and how.
            properties:
              enforcementMode:
                default: BestEffort
                description: BestEffort makes a pod prefer its side. Strict makes it wait for its side.
                enum:
                - BestEffort
                - Strict
                - Force
                type: string
              nodeSelector:
                description: The class of nodes.
                properties:
                  matchExpressions:
                    items:
                      properties:
                        key:
                          type: string
                        operator:
                          enum:
                          - In
                          - NotIn
                          - Exists
                          - DoesNotExist
                          type: string
                        values:
                          items:
                            type: string
                          type: array
                      required:
                      - key
                      - operator
                      type: object
                    type: array
                  matchLabels:
                    additionalProperties:
                      type: string
                    type: object
                type: object
                x-kubernetes-map-type: atomic
              podSelector:
                description: The pods covered, in this namespace.
                properties:
                  matchExpressions:
                    items:
                      properties:
                        key:
                          type: string
                        operator:
                          enum:
                          - In
                          - NotIn
                          - Exists
                          - DoesNotExist
                          type: string
                        values:
                          items:
                            type: string
                          type: array
                      required:
                      - key
                      - operator
                      type: object
                    type: array
                  matchLabels:
                    additionalProperties:
                      type: string
                    type: object
                type: object
                x-kubernetes-map-type: atomic
              policy:
                description: How the pods are split.
                properties:
                  action:
                    default: Must
                    description: >-
                      Must puts targetSize pods on the selected nodes and the rest elsewhere. MustNot
                      does the opposite.
                    enum:
                    - Must
                    - MustNot
                    type: string
                  targetSize:
                    description: A number of pods, or a percentage such as 40%, which is rounded down.
                    minimum: 0.0
                    pattern: ^[0-9]+%?$
                    x-kubernetes-int-or-string: true
                required:
                - targetSize
                type: object
              weight:
                default: 0
                description: Of several policies that select a pod, the heaviest applies.
                format: int32
                type: integer
            required:
            - nodeSelector
            - podSelector
            - policy
            type: object
        required:
        - spec
        title: PlacementPolicy
        type: object
    served: true
    storage: true
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: hybridscalers.scaling.autoscaling.custom
spec:
  group: scaling.autoscaling.custom
  names:
    kind: HybridScaler
    plural: hybridscalers
    shortNames:
    - hs
    singular: hybridscaler
  scope: Namespaced
  versions:
  - additionalPrinterColumns:
    - jsonPath: .spec.scaleTargetRef.name
      name: Target
      type: string
    - jsonPath: .spec.mode
      name: Mode
      type: string
    - jsonPath: .spec.minReplicas
      name: Min
      priority: 1
      type: integer
    - jsonPath: .spec.maxReplicas
      name: Max
      priority: 1
      type: integer
    - jsonPath: .status.recommendation.replicas
      name: Replicas
      type: integer
    - jsonPath: .status.summary.cpu
      name: CPU req/use/rec
      type: string
    - jsonPath: .status.summary.memory
      name: Memory req/use/rec
      type: string
    - jsonPath: .status.conditions[?(@.type=="Ready")].reason
      name: State
      type: string
    - jsonPath: .status.conditions[?(@.type=="Limited")].reason
      name: Limited
      type: string
    - jsonPath: .status.conditions[?(@.type=="SizeKept")].reason
      name: Kept
      type: string
    - jsonPath: .metadata.creationTimestamp
      name: Age
      type: date
    name: v1
    schema:
      openAPIV3Schema:
        description: Sets a workload's replicas and pod size in one decision.
        properties:
          spec:
            description: What to scale, and within which bounds.
            properties:
              behavior:
                description: How soon and how far the replicas change.
                nullable: true
                properties:
                  scaleDown:
                    description: By default after 300 s, by any amount.
                    nullable: true
                    properties:
                      policies:
                        description: Limits on the rate of change.
                        items:
                          properties:
                            periodSeconds:
                              format: int32
                              maximum: 1800.0
                              minimum: 1.0
                              type: integer
                            type:
                              enum:
                              - Pods
                              - Percent
                              type: string
                            value:
                              format: int32
                              minimum: 1.0
                              type: integer
                          required:
                          - periodSeconds
                          - type
                          - value
                          type: object
                        maxItems: 16
                        nullable: true
                        type: array
                      selectPolicy:
                        description: >-
                          Whether the policy that allows most (Max, the default) or least (Min) applies,
                          or no change is allowed.
                        enum:
                        - Max
                        - Min
                        - Disabled
                        - null
                        nullable: true
                        type: string
                      stabilizationWindowSeconds:
                        description: How long a change must have been called for.
                        format: int32
                        maximum: 3600.0
                        minimum: 0.0
                        nullable: true
                        type: integer
                      tolerance:
                        description: >-
                          The share by which a metric may be off its target. It is a quantity, so it
                          needs quotes. The default is 0.1.
                        minimum: 0.0
                        nullable: true
                        pattern: ^\+?([0-9]+(\.[0-9]*)?|\.[0-9]+)([KMGTPE]i|[numkMGTPE]|[eE][+-]?[0-9]+)?$
                        x-kubernetes-int-or-string: true
                    type: object
                  scaleUp:
                    description: By default at once, by the larger of 4 pods and 100% in 15 s.
                    nullable: true
                    properties:
                      policies:
                        description: Limits on the rate of change.
                        items:
                          properties:
                            periodSeconds:
                              format: int32
                              maximum: 1800.0
                              minimum: 1.0
                              type: integer
                            type:
                              enum:
                              - Pods
                              - Percent
                              type: string
                            value:
                              format: int32
                              minimum: 1.0
                              type: integer
                          required:
                          - periodSeconds
                          - type
                          - value
                          type: object
                        maxItems: 16
                        nullable: true
                        type: array
                      selectPolicy:
                        description: >-
                          Whether the policy that allows most (Max, the default) or least (Min) applies,
                          or no change is allowed.
                        enum:
                        - Max
                        - Min
                        - Disabled
                        - null
                        nullable: true
                        type: string
                      stabilizationWindowSeconds:
                        description: How long a change must have been called for.
                        format: int32
                        maximum: 3600.0
                        minimum: 0.0
                        nullable: true
                        type: integer
                      tolerance:
                        description: >-
                          The share by which a metric may be off its target. It is a quantity, so it
                          needs quotes. The default is 0.1.
                        minimum: 0.0
                        nullable: true
                        pattern: ^\+?([0-9]+(\.[0-9]*)?|\.[0-9]+)([KMGTPE]i|[numkMGTPE]|[eE][+-]?[0-9]+)?$
                        x-kubernetes-int-or-string: true
                    type: object
                type: object
              caution:
                description: "How much saving is given up for safety: Low, Medium or High. The default is the controller's --caution."
                enum:
                - Low
                - Medium
                - High
                - null
                nullable: true
                type: string
              interval:
                description: Seconds between decisions. The default is 15.
                format: int32
                minimum: 1.0
                nullable: true
                type: integer
              learningType:
                default: forecast
                description: forecast needs no tuning. qLearning learns which of four actions costs least.
                enum:
                - forecast
                - qLearning
                type: string
              maxReplicas:
                description: The most replicas. Only the modes SizeOnly and Recommend do without.
                format: int32
                minimum: 1.0
                nullable: true
                type: integer
              metrics:
                description: >-
                  What the replicas follow, as in a HorizontalPodAutoscaler. Without any, they
                  follow the forecast of CPU.
                items:
                  description: A figure that replicas follow. Set the one field that type names.
                  properties:
                    containerResource:
                      description: One container's use of cpu or memory.
                      nullable: true
                      properties:
                        container:
                          minLength: 1
                          type: string
                        name:
                          enum:
                          - cpu
                          - memory
                          type: string
                        target:
                          description: What to keep the metric at.
                          properties:
                            averageUtilization:
                              description: In percent of the pods' requests. It may be above 100.
                              format: int32
                              minimum: 1.0
                              nullable: true
                              type: integer
                            averageValue:
                              description: For each pod.
                              minimum: 0.0
                              nullable: true
                              pattern: ^\+?([0-9]+(\.[0-9]*)?|\.[0-9]+)([KMGTPE]i|[numkMGTPE]|[eE][+-]?[0-9]+)?$
                              x-kubernetes-int-or-string: true
                            type:
                              enum:
                              - Utilization
                              - AverageValue
                              - Value
                              - null
                              nullable: true
                              type: string
                            value:
                              description: In all.
                              minimum: 0.0
                              nullable: true
                              pattern: ^\+?([0-9]+(\.[0-9]*)?|\.[0-9]+)([KMGTPE]i|[numkMGTPE]|[eE][+-]?[0-9]+)?$
                              x-kubernetes-int-or-string: true
                          type: object
                      required:
                      - container
                      - name
                      - target
                      type: object
                    external:
                      description: >-
                        A metric of the custom metrics API for each pod, or one of the external metrics
                        API.
                      nullable: true
                      properties:
                        metric:
                          properties:
                            name:
                              minLength: 1
                              type: string
                            selector:
                              description: Which of the metric's series count.
                              properties:
                                matchExpressions:
                                  items:
                                    properties:
                                      key:
                                        type: string
                                      operator:
                                        enum:
                                        - In
                                        - NotIn
                                        - Exists
                                        - DoesNotExist
                                        type: string
                                      values:
                                        items:
                                          type: string
                                        type: array
                                    required:
                                    - key
                                    - operator
                                    type: object
                                  type: array
                                matchLabels:
                                  additionalProperties:
                                    type: string
                                  type: object
                              type: object
                              x-kubernetes-map-type: atomic
                          required:
                          - name
                          type: object
                        target:
                          description: What to keep the metric at.
                          properties:
                            averageUtilization:
                              description: In percent of the pods' requests. It may be above 100.
                              format: int32
                              minimum: 1.0
                              nullable: true
                              type: integer
                            averageValue:
                              description: For each pod.
                              minimum: 0.0
                              nullable: true
                              pattern: ^\+?([0-9]+(\.[0-9]*)?|\.[0-9]+)([KMGTPE]i|[numkMGTPE]|[eE][+-]?[0-9]+)?$
                              x-kubernetes-int-or-string: true
                            type:
                              enum:
                              - Utilization
                              - AverageValue
                              - Value
                              - null
                              nullable: true
                              type: string
                            value:
                              description: In all.
                              minimum: 0.0
                              nullable: true
                              pattern: ^\+?([0-9]+(\.[0-9]*)?|\.[0-9]+)([KMGTPE]i|[numkMGTPE]|[eE][+-]?[0-9]+)?$
                              x-kubernetes-int-or-string: true
                          type: object
                      required:
                      - metric
                      - target
                      type: object
                    object:
                      description: A metric of the custom metrics API for one object in the same namespace.
                      nullable: true
                      properties:
                        describedObject:
                          properties:
                            apiVersion:
                              description: The default is v1.
                              type: string
                            kind:
                              type: string
                            name:
                              type: string
                          required:
                          - kind
                          - name
                          type: object
                        metric:
                          properties:
                            name:
                              minLength: 1
                              type: string
                            selector:
                              description: Which of the metric's series count.
                              properties:
                                matchExpressions:
                                  items:
                                    properties:
                                      key:
                                        type: string
                                      operator:
                                        enum:
                                        - In
                                        - NotIn
                                        - Exists
                                        - DoesNotExist
                                        type: string
                                      values:
                                        items:
                                          type: string
                                        type: array
                                    required:
                                    - key
                                    - operator
                                    type: object
                                  type: array
                                matchLabels:
                                  additionalProperties:
                                    type: string
                                  type: object
                              type: object
                              x-kubernetes-map-type: atomic
                          required:
                          - name
                          type: object
                        target:
                          description: What to keep the metric at.
                          properties:
                            averageUtilization:
                              description: In percent of the pods' requests. It may be above 100.
                              format: int32
                              minimum: 1.0
                              nullable: true
                              type: integer
                            averageValue:
                              description: For each pod.
                              minimum: 0.0
                              nullable: true
                              pattern: ^\+?([0-9]+(\.[0-9]*)?|\.[0-9]+)([KMGTPE]i|[numkMGTPE]|[eE][+-]?[0-9]+)?$
                              x-kubernetes-int-or-string: true
                            type:
                              enum:
                              - Utilization
                              - AverageValue
                              - Value
                              - null
                              nullable: true
                              type: string
                            value:
                              description: In all.
                              minimum: 0.0
                              nullable: true
                              pattern: ^\+?([0-9]+(\.[0-9]*)?|\.[0-9]+)([KMGTPE]i|[numkMGTPE]|[eE][+-]?[0-9]+)?$
                              x-kubernetes-int-or-string: true
                          type: object
                      required:
                      - describedObject
                      - metric
                      - target
                      type: object
                    pods:
                      description: >-
                        A metric of the custom metrics API for each pod, or one of the external metrics
                        API.
                      nullable: true
                      properties:
                        metric:
                          properties:
                            name:
                              minLength: 1
                              type: string
                            selector:
                              description: Which of the metric's series count.
                              properties:
                                matchExpressions:
                                  items:
                                    properties:
                                      key:
                                        type: string
                                      operator:
                                        enum:
                                        - In
                                        - NotIn
                                        - Exists
                                        - DoesNotExist
                                        type: string
                                      values:
                                        items:
                                          type: string
                                        type: array
                                    required:
                                    - key
                                    - operator
                                    type: object
                                  type: array
                                matchLabels:
                                  additionalProperties:
                                    type: string
                                  type: object
                              type: object
                              x-kubernetes-map-type: atomic
                          required:
                          - name
                          type: object
                        target:
                          description: What to keep the metric at.
                          properties:
                            averageUtilization:
                              description: In percent of the pods' requests. It may be above 100.
                              format: int32
                              minimum: 1.0
                              nullable: true
                              type: integer
                            averageValue:
                              description: For each pod.
                              minimum: 0.0
                              nullable: true
                              pattern: ^\+?([0-9]+(\.[0-9]*)?|\.[0-9]+)([KMGTPE]i|[numkMGTPE]|[eE][+-]?[0-9]+)?$
                              x-kubernetes-int-or-string: true
                            type:
                              enum:
                              - Utilization
                              - AverageValue
                              - Value
                              - null
                              nullable: true
                              type: string
                            value:
                              description: In all.
                              minimum: 0.0
                              nullable: true
                              pattern: ^\+?([0-9]+(\.[0-9]*)?|\.[0-9]+)([KMGTPE]i|[numkMGTPE]|[eE][+-]?[0-9]+)?$
                              x-kubernetes-int-or-string: true
                          type: object
                      required:
                      - metric
                      - target
                      type: object
                    resource:
                      description: The pods' use of cpu or memory.
                      nullable: true
                      properties:
                        name:
                          enum:
                          - cpu
                          - memory
                          type: string
                        target:
                          description: What to keep the metric at.
                          properties:
                            averageUtilization:
                              description: In percent of the pods' requests. It may be above 100.
                              format: int32
                              minimum: 1.0
                              nullable: true
                              type: integer
                            averageValue:
                              description: For each pod.
                              minimum: 0.0
                              nullable: true
                              pattern: ^\+?([0-9]+(\.[0-9]*)?|\.[0-9]+)([KMGTPE]i|[numkMGTPE]|[eE][+-]?[0-9]+)?$
                              x-kubernetes-int-or-string: true
                            type:
                              enum:
                              - Utilization
                              - AverageValue
                              - Value
                              - null
                              nullable: true
                              type: string
                            value:
                              description: In all.
                              minimum: 0.0
                              nullable: true
                              pattern: ^\+?([0-9]+(\.[0-9]*)?|\.[0-9]+)([KMGTPE]i|[numkMGTPE]|[eE][+-]?[0-9]+)?$
                              x-kubernetes-int-or-string: true
                          type: object
                      required:
                      - name
                      - target
                      type: object
                    type:
                      enum:
                      - Resource
                      - ContainerResource
                      - Pods
                      - Object
                      - External
                      type: string
                  required:
                  - type
                  type: object
                maxItems: 64
                type: array
              minReplicas:
                default: 1
                description: The fewest replicas.
                format: int32
                minimum: 1.0
                type: integer
              mode:
                default: Auto
                description: "Which decisions are carried out: Auto (all), ReplicasOnly, SizeOnly or Recommend (none)."
                enum:
                - Auto
                - ReplicasOnly
                - SizeOnly
                - Recommend
                type: string
              qLearningParams:
                description: The settings of qLearning. Each is a quantity, so fractions need quotes.
                nullable: true
                properties:
                  cpuCost:
                    description: The price of a requested core for one decision. The default is 8.
                    minimum: 0.0
                    nullable: true
                    pattern: ^\+?([0-9]+(\.[0-9]*)?|\.[0-9]+)([KMGTPE]i|[numkMGTPE]|[eE][+-]?[0-9]+)?$
                    x-kubernetes-int-or-string: true
                  discountFactor:
                    description: "The weight of later costs: at least 0 and below 1. The default is 0.8."
                    minimum: 0.0
                    nullable: true
                    pattern: ^\+?([0-9]+(\.[0-9]*)?|\.[0-9]+)([KMGTPE]i|[numkMGTPE]|[eE][+-]?[0-9]+)?$
                    x-kubernetes-int-or-string: true
                  epsilon:
                    description: The probability of trying a safe action at random. The default is 0.05.
                    minimum: 0.0
                    nullable: true
                    pattern: ^\+?([0-9]+(\.[0-9]*)?|\.[0-9]+)([KMGTPE]i|[numkMGTPE]|[eE][+-]?[0-9]+)?$
                    x-kubernetes-int-or-string: true
                  learningRate:
                    description: "How far each observed cost moves the estimate: above 0 and at most 1. The default is 0.2."
                    minimum: 0.0
                    nullable: true
                    pattern: ^\+?([0-9]+(\.[0-9]*)?|\.[0-9]+)([KMGTPE]i|[numkMGTPE]|[eE][+-]?[0-9]+)?$
                    x-kubernetes-int-or-string: true
                  memoryCost:
                    description: The price of a requested byte for one decision. The default is 1n.
                    minimum: 0.0
                    nullable: true
                    pattern: ^\+?([0-9]+(\.[0-9]*)?|\.[0-9]+)([KMGTPE]i|[numkMGTPE]|[eE][+-]?[0-9]+)?$
                    x-kubernetes-int-or-string: true
                  underprovisioningPenalty:
                    description: >-
                      The price of a missing core or byte, as a multiple of a requested one's. The
                      default is 4.
                    minimum: 0.0
                    nullable: true
                    pattern: ^\+?([0-9]+(\.[0-9]*)?|\.[0-9]+)([KMGTPE]i|[numkMGTPE]|[eE][+-]?[0-9]+)?$
                    x-kubernetes-int-or-string: true
                type: object
              resourcePolicy:
                description: Bounds on a pod's size, by cpu and memory.
                nullable: true
                properties:
                  containerPolicies:
                    description: What is allowed for single containers, as in a VerticalPodAutoscaler.
                    items:
                      description: What is allowed for one container.
                      properties:
                        containerName:
                          description: A container's name, or * for each one that no other policy names.
                          minLength: 1
                          type: string
                        controlledResources:
                          description: Which resources are sized. The default is both.
                          items:
                            enum:
                            - cpu
                            - memory
                            type: string
                          nullable: true
                          type: array
                        controlledValues:
                          description: |-
                            RequestsAndLimits keeps each limit's ratio to its request, so limits can fall. RequestsOnly never changes a
                            limit. Without either, limits are raised when need be and never lowered.
                          enum:
                          - RequestsAndLimits
                          - RequestsOnly
                          - null
                          nullable: true
                          type: string
                        maxAllowed:
                          additionalProperties:
                            minimum: 0.0
                            pattern: ^\+?([0-9]+(\.[0-9]*)?|\.[0-9]+)([KMGTPE]i|[numkMGTPE]|[eE][+-]?[0-9]+)?$
                            x-kubernetes-int-or-string: true
                          description: The most that it requests.
                          type: object
                        minAllowed:
                          additionalProperties:
                            minimum: 0.0
                            pattern: ^\+?([0-9]+(\.[0-9]*)?|\.[0-9]+)([KMGTPE]i|[numkMGTPE]|[eE][+-]?[0-9]+)?$
                            x-kubernetes-int-or-string: true
                          description: The least that it requests.
                          type: object
                        mode:
                          description: Off, in quotes, leaves the container as it is.
                          enum:
                          - Auto
                          - "Off"
                          - null
                          nullable: true
                          type: string
                        startupBoost:
                          description: What a container gets until its pod is Ready. Without this, that is learned.
                          nullable: true
                          properties:
                            cpu:
                              nullable: true
                              properties:
                                durationSeconds:
                                  description: How long the boost stays once the pod is Ready. The default is 0.
                                  format: int32
                                  minimum: 0.0
                                  nullable: true
                                  type: integer
                                factor:
                                  description: "For the type Factor: what the request is multiplied by."
                                  format: int32
                                  minimum: 1.0
                                  nullable: true
                                  type: integer
                                quantity:
                                  description: "For the type Quantity: what is added to the request."
                                  minimum: 0.0
                                  nullable: true
                                  pattern: ^\+?([0-9]+(\.[0-9]*)?|\.[0-9]+)([KMGTPE]i|[numkMGTPE]|[eE][+-]?[0-9]+)?$
                                  x-kubernetes-int-or-string: true
                                type:
                                  enum:
                                  - Factor
                                  - Quantity
                                  type: string
                              required:
                              - type
                              type: object
                          type: object
                      required:
                      - containerName
                      type: object
                    maxItems: 64
                    type: array
                  limitsToRequestsRatioCPU:
                    description: >-
                      A CPU limit over its request. Without it, limits are raised when need be and
                      never lowered.
                    minimum: 0.0
                    nullable: true
                    pattern: ^\+?([0-9]+(\.[0-9]*)?|\.[0-9]+)([KMGTPE]i|[numkMGTPE]|[eE][+-]?[0-9]+)?$
                    x-kubernetes-int-or-string: true
                  limitsToRequestsRatioMemory:
                    description: The same for memory.
                    minimum: 0.0
                    nullable: true
                    pattern: ^\+?([0-9]+(\.[0-9]*)?|\.[0-9]+)([KMGTPE]i|[numkMGTPE]|[eE][+-]?[0-9]+)?$
                    x-kubernetes-int-or-string: true
                  maxAllowed:
                    additionalProperties:
                      minimum: 0.0
                      pattern: ^\+?([0-9]+(\.[0-9]*)?|\.[0-9]+)([KMGTPE]i|[numkMGTPE]|[eE][+-]?[0-9]+)?$
                      x-kubernetes-int-or-string: true
                    description: The most that a pod requests in all, and the most that its limits are raised to.
                    type: object
                  minAllowed:
                    additionalProperties:
                      minimum: 0.0
                      pattern: ^\+?([0-9]+(\.[0-9]*)?|\.[0-9]+)([KMGTPE]i|[numkMGTPE]|[eE][+-]?[0-9]+)?$
                      x-kubernetes-int-or-string: true
                    description: The least that a pod requests in all.
                    type: object
                  targetUtilization:
                    additionalProperties:
                      format: int32
                      minimum: 1.0
                      type: integer
                    description: |-
                      The usage to aim for, in percent of the request. For cpu it may be above 100. Without it, forecast
                      finds its own margin.
                    type: object
                    x-kubernetes-validations:
                    - message: memory must be at most 100
                      rule: "!('memory' in self) || self['memory'] <= 100"
                type: object
              scaleTargetRef:
                description: >-
                  Any owner of pods in the same namespace. To have its replicas set, it needs a
                  scale subresource.
                properties:
                  apiVersion:
                    description: The default is that of the built-in kind of this name.
                    type: string
                  kind:
                    minLength: 1
                    type: string
                  name:
                    minLength: 1
                    type: string
                required:
                - kind
                - name
                type: object
              startupBoost:
                description: What a container gets until its pod is Ready. Without this, that is learned.
                nullable: true
                properties:
                  cpu:
                    nullable: true
                    properties:
                      durationSeconds:
                        description: How long the boost stays once the pod is Ready. The default is 0.
                        format: int32
                        minimum: 0.0
                        nullable: true
                        type: integer
                      factor:
                        description: "For the type Factor: what the request is multiplied by."
                        format: int32
                        minimum: 1.0
                        nullable: true
                        type: integer
                      quantity:
                        description: "For the type Quantity: what is added to the request."
                        minimum: 0.0
                        nullable: true
                        pattern: ^\+?([0-9]+(\.[0-9]*)?|\.[0-9]+)([KMGTPE]i|[numkMGTPE]|[eE][+-]?[0-9]+)?$
                        x-kubernetes-int-or-string: true
                      type:
                        enum:
                        - Factor
                        - Quantity
                        type: string
                    required:
                    - type
                    type: object
                type: object
            required:
            - scaleTargetRef
            type: object
            x-kubernetes-validations:
            - fieldPath: .maxReplicas
              message: must be given, and must not be less than minReplicas
              rule: "has(self.maxReplicas) ? self.maxReplicas >= self.minReplicas : self.mode in ['SizeOnly', 'Recommend']"
          status:
            description: What the scaler last saw and decided.
            nullable: true
            properties:
              conditions:
                description: Ready, Limited, SizeKept and SizedBeforePlacement.
                items:
                  properties:
                    lastTransitionTime:
                      format: date-time
                      type: string
                    message:
                      type: string
                    reason:
                      type: string
                    status:
                      type: string
                    type:
                      type: string
                  required:
                  - lastTransitionTime
                  - message
                  - reason
                  - status
                  - type
                  type: object
                nullable: true
                type: array
                x-kubernetes-list-map-keys:
                - type
                x-kubernetes-list-type: map
              containerResources:
                additionalProperties:
                  properties:
                    limits:
                      additionalProperties:
                        minimum: 0.0
                        pattern: ^\+?([0-9]+(\.[0-9]*)?|\.[0-9]+)([KMGTPE]i|[numkMGTPE]|[eE][+-]?[0-9]+)?$
                        x-kubernetes-int-or-string: true
                      type: object
                    requests:
                      additionalProperties:
                        minimum: 0.0
                        pattern: ^\+?([0-9]+(\.[0-9]*)?|\.[0-9]+)([KMGTPE]i|[numkMGTPE]|[eE][+-]?[0-9]+)?$
                        x-kubernetes-int-or-string: true
                      type: object
                  type: object
                description: The size that the pods have or are being given, by container.
                nullable: true
                type: object
              learningState:
                description: What has been learned, in a versioned encoding of Plimsoll's own.
                format: byte
                nullable: true
                type: string
              newPods:
                additionalProperties:
                  properties:
                    memoryAfterKill:
                      description: The memory limit that an OOM kill called for.
                      minimum: 0.0
                      nullable: true
                      pattern: ^\+?([0-9]+(\.[0-9]*)?|\.[0-9]+)([KMGTPE]i|[numkMGTPE]|[eE][+-]?[0-9]+)?$
                      x-kubernetes-int-or-string: true
                    minLimits:
                      additionalProperties:
                        minimum: 0.0
                        pattern: ^\+?([0-9]+(\.[0-9]*)?|\.[0-9]+)([KMGTPE]i|[numkMGTPE]|[eE][+-]?[0-9]+)?$
                        x-kubernetes-int-or-string: true
                      description: Below these limits it would be throttled or killed.
                      type: object
                    requests:
                      additionalProperties:
                        minimum: 0.0
                        pattern: ^\+?([0-9]+(\.[0-9]*)?|\.[0-9]+)([KMGTPE]i|[numkMGTPE]|[eE][+-]?[0-9]+)?$
                        x-kubernetes-int-or-string: true
                      description: A resource that is not listed keeps its request.
                      type: object
                    startupCpu:
                      description: Its CPU request until the pod is Ready.
                      minimum: 0.0
                      nullable: true
                      pattern: ^\+?([0-9]+(\.[0-9]*)?|\.[0-9]+)([KMGTPE]i|[numkMGTPE]|[eE][+-]?[0-9]+)?$
                      x-kubernetes-int-or-string: true
                  type: object
                description: >-
                  What the containers of a new pod are given, within their own limits and
                  policies.
                nullable: true
                type: object
              observedGeneration:
                description: The generation of the spec that the rest describes.
                format: int64
                nullable: true
                type: integer
              podMetrics:
                description: >-
                  Usage when the status was last written. A change in usage alone is not worth a
                  write.
                nullable: true
                properties:
                  resourceUsage:
                    additionalProperties:
                      minimum: 0.0
                      pattern: ^\+?([0-9]+(\.[0-9]*)?|\.[0-9]+)([KMGTPE]i|[numkMGTPE]|[eE][+-]?[0-9]+)?$
                      x-kubernetes-int-or-string: true
                    description: The mean over the pods.
                    type: object
                type: object
              recommendation:
                description: The latest decision, whether or not the mode lets it be carried out.
                nullable: true
                properties:
                  containers:
                    additionalProperties:
                      properties:
                        limits:
                          additionalProperties:
                            minimum: 0.0
                            pattern: ^\+?([0-9]+(\.[0-9]*)?|\.[0-9]+)([KMGTPE]i|[numkMGTPE]|[eE][+-]?[0-9]+)?$
                            x-kubernetes-int-or-string: true
                          type: object
                        requests:
                          additionalProperties:
                            minimum: 0.0
                            pattern: ^\+?([0-9]+(\.[0-9]*)?|\.[0-9]+)([KMGTPE]i|[numkMGTPE]|[eE][+-]?[0-9]+)?$
                            x-kubernetes-int-or-string: true
                          type: object
                      type: object
                    type: object
                  cpu:
                    description: The CPU that a pod requests in all.
                    minimum: 0.0
                    pattern: ^\+?([0-9]+(\.[0-9]*)?|\.[0-9]+)([KMGTPE]i|[numkMGTPE]|[eE][+-]?[0-9]+)?$
                    x-kubernetes-int-or-string: true
                  memory:
                    description: The memory that a pod requests in all.
                    minimum: 0.0
                    pattern: ^\+?([0-9]+(\.[0-9]*)?|\.[0-9]+)([KMGTPE]i|[numkMGTPE]|[eE][+-]?[0-9]+)?$
                    x-kubernetes-int-or-string: true
                  replicas:
                    format: int32
                    type: integer
                required:
                - containers
                - cpu
                - memory
                - replicas
                type: object
              replicas:
                description: The replicas that the target asks for.
                format: int32
                nullable: true
                type: integer
              summary:
                description: "For people: what a pod requests, uses and is recommended, rounded."
                nullable: true
                properties:
                  cpu:
                    type: string
                  memory:
                    type: string
                required:
                - cpu
                - memory
                type: object
            type: object
        required:
        - spec
        title: HybridScaler
        type: object
    served: true
    storage: true
    subresources:
      status: {}

---
# Source: plimsoll/templates/controller.yaml
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: plimsoll
  namespace: kube-system
  labels:
    app.kubernetes.io/name: plimsoll
    app.kubernetes.io/instance: "plimsoll"
spec:
  maxUnavailable: 1
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels:
      app.kubernetes.io/name: plimsoll
      app.kubernetes.io/instance: "plimsoll"
      app.kubernetes.io/component: controller

---
# Source: plimsoll/templates/controller-rights.yaml
apiVersion: v1
kind: ServiceAccount
metadata:
  name: plimsoll
  namespace: kube-system
  labels:
    app.kubernetes.io/name: plimsoll
    app.kubernetes.io/instance: "plimsoll"
---
# Source: plimsoll/templates/controller.yaml
apiVersion: v1
kind: ConfigMap
metadata:
  name: plimsoll-config
  namespace: kube-system
  labels:
    app.kubernetes.io/name: plimsoll
    app.kubernetes.io/instance: "plimsoll"
data:
  config.yaml: |
    apiVersion: kubescheduler.config.k8s.io/v1
    kind: KubeSchedulerConfiguration
---
# Source: plimsoll/templates/controller-rights.yaml
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: plimsoll
  labels:
    app.kubernetes.io/name: plimsoll
    app.kubernetes.io/instance: "plimsoll"
rules:
# The model of the cluster, which every part decides on.
- apiGroups: [""]
  resources: [nodes, pods, namespaces, services, replicationcontrollers, persistentvolumes, persistentvolumeclaims]
  verbs: [list, watch]
- {apiGroups: [apps], resources: [replicasets, statefulsets], verbs: [list, watch]}
- {apiGroups: [policy], resources: [poddisruptionbudgets], verbs: [list, watch]}
- apiGroups: [storage.k8s.io]
  resources: [storageclasses, csistoragecapacities, csidrivers, csinodes, volumeattachments]
  verbs: [list, watch]
- {apiGroups: [scheduling.x-k8s.io, scheduling.sigs.k8s.io], resources: [podgroups, elasticquotas], verbs: [list, watch]}
- {apiGroups: [scheduling.volcano.sh, scheduling.run.ai], resources: [podgroups, queues], verbs: [list, watch]}
- {apiGroups: [scheduling.k8s.io], resources: [priorityclasses, podgroups, workloads], verbs: [list, watch]}
- {apiGroups: [topology.volcano.sh], resources: [hypernodes], verbs: [list, watch]}
- {apiGroups: [kai.scheduler], resources: [topologies], verbs: [list, watch]}
- {apiGroups: [placement-policy.scheduling.x-k8s.io], resources: [placementpolicies], verbs: [list, watch]}
- {apiGroups: [topology.node.k8s.io], resources: [noderesourcetopologies], verbs: [list, watch]}
- apiGroups: [resource.k8s.io]
  resources: [deviceclasses, resourceslices, devicetaintrules, resourceclaims, resourceclaimtemplates]
  verbs: [list, watch]
- {apiGroups: [metrics.k8s.io], resources: [nodes, pods], verbs: [list]}
- {apiGroups: [events.k8s.io], resources: [events], verbs: [create, patch]}
# The scheduler.
- {apiGroups: [""], resources: [pods/binding, pods/eviction], verbs: [create]}
- {apiGroups: [""], resources: [pods], verbs: [delete, patch]}
- {apiGroups: [""], resources: [pods/status, persistentvolumes, persistentvolumeclaims], verbs: [patch]}
# Claims are created and deleted only for extended resources. Kubernetes 1.36 and later ask for the binding subresource.
- {apiGroups: [resource.k8s.io], resources: [resourceclaims], verbs: [get, create, update, patch, delete]}
- {apiGroups: [resource.k8s.io], resources: [resourceclaims/status, resourceclaims/binding], verbs: [update, patch]}
- apiGroups: [scheduling.x-k8s.io, scheduling.sigs.k8s.io]
  resources: [podgroups/status, elasticquotas/status]
  verbs: [patch]
- {apiGroups: [scheduling.k8s.io], resources: [podgroups/status], verbs: [patch]}
# These definitions have no status subresource.
- {apiGroups: [scheduling.volcano.sh], resources: [podgroups], verbs: [patch]}
- {apiGroups: [scheduling.sigs.k8s.io], resources: [podgroups, elasticquotas], verbs: [patch]}
# What either kind of scaling reads.
- {apiGroups: [scaling.autoscaling.custom], resources: [hybridscalers], verbs: [list, watch]}
- {apiGroups: [autoscaling], resources: [horizontalpodautoscalers], verbs: [list, watch]}
- {apiGroups: [autoscaling.k8s.io], resources: [verticalpodautoscalers], verbs: [list, watch]}
- {apiGroups: [keda.sh], resources: [scaledobjects], verbs: [list, watch]}
- {apiGroups: [apps], resources: [deployments, daemonsets], verbs: [list, watch]}
- {apiGroups: [batch], resources: [jobs, cronjobs], verbs: [list, watch]}
- {apiGroups: [argoproj.io], resources: [rollouts], verbs: [list, watch]}
- {apiGroups: [""], resources: [limitranges, resourcequotas], verbs: [list, watch]}
# Workload scaling.
- {apiGroups: [custom.metrics.k8s.io, external.metrics.k8s.io], resources: ["*"], verbs: [get, list]}
- {apiGroups: ["apps"], resources: ["deployments/scale"], verbs: [get, patch]}
- {apiGroups: ["apps"], resources: ["statefulsets/scale"], verbs: [get, patch]}
- {apiGroups: ["apps"], resources: ["replicasets/scale"], verbs: [get, patch]}
- {apiGroups: [""], resources: ["replicationcontrollers/scale"], verbs: [get, patch]}
- {apiGroups: ["apps.kruise.io"], resources: ["clonesets"], verbs: [list]}
- {apiGroups: ["apps.kruise.io"], resources: ["statefulsets"], verbs: [list]}
- {apiGroups: ["postgresql.cnpg.io"], resources: ["clusters"], verbs: [list]}
- {apiGroups: ["core.strimzi.io"], resources: ["strimzipodsets"], verbs: [list]}
- {apiGroups: ["monitoring.coreos.com"], resources: ["prometheuses"], verbs: [list]}
- {apiGroups: ["monitoring.coreos.com"], resources: ["alertmanagers"], verbs: [list]}
- {apiGroups: ["serving.knative.dev"], resources: ["revisions"], verbs: [list]}
- {apiGroups: [scaling.autoscaling.custom], resources: [hybridscalers], verbs: [create, patch, delete]}
- {apiGroups: [scaling.autoscaling.custom], resources: [hybridscalers/status], verbs: [patch]}
- {apiGroups: [""], resources: [pods, pods/resize], verbs: [patch]}
- {apiGroups: [""], resources: [pods], verbs: [get]}
- {apiGroups: [""], resources: [pods/eviction], verbs: [create]}
---
# Source: plimsoll/templates/controller-rights.yaml
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: plimsoll
  labels:
    app.kubernetes.io/name: plimsoll
    app.kubernetes.io/instance: "plimsoll"
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: plimsoll}
subjects: [{kind: ServiceAccount, name: plimsoll, namespace: kube-system}]
---
# Source: plimsoll/templates/controller-rights.yaml
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: plimsoll
  namespace: kube-system
  labels:
    app.kubernetes.io/name: plimsoll
    app.kubernetes.io/instance: "plimsoll"
rules:
# RBAC cannot tie a creation to a name.
- {apiGroups: [coordination.k8s.io], resources: [leases], verbs: [create]}
- apiGroups: [coordination.k8s.io]
  resources: [leases]
  resourceNames: [plimsoll]
  verbs: [get, update]
- apiGroups: [""]
  resources: [configmaps]
  resourceNames: [plimsoll-disruption]
  verbs: [get, create, patch]
---
# Source: plimsoll/templates/controller-rights.yaml
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: plimsoll
  namespace: kube-system
  labels:
    app.kubernetes.io/name: plimsoll
    app.kubernetes.io/instance: "plimsoll"
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: plimsoll}
subjects: [{kind: ServiceAccount, name: plimsoll, namespace: kube-system}]
---
# Source: plimsoll/templates/controller.yaml
apiVersion: apps/v1
kind: Deployment
metadata:
  name: plimsoll
  namespace: kube-system
  labels:
    app.kubernetes.io/name: plimsoll
    app.kubernetes.io/instance: "plimsoll"
spec:
  replicas: 2
  selector:
    matchLabels:
      app.kubernetes.io/name: plimsoll
      app.kubernetes.io/instance: "plimsoll"
      app.kubernetes.io/component: controller
  template:
    metadata:
      labels:
        app.kubernetes.io/component: controller
        app.kubernetes.io/instance: plimsoll
        app.kubernetes.io/name: plimsoll
      annotations:
        plimsoll.dev/config-checksum: 7813488c292fa683483e8db24a46a15617328ca0489a89bee99937ab521dd972
    spec:
      # Plimsoll must be able to start when Plimsoll is not running.
      schedulerName: default-scheduler
      serviceAccountName: plimsoll
      imagePullSecrets: []
      priorityClassName: "system-cluster-critical"
      nodeSelector: {"kubernetes.io/os":"linux"}
      tolerations: []
      affinity:
        podAntiAffinity:
          preferredDuringSchedulingIgnoredDuringExecution:
          - weight: 100
            podAffinityTerm:
              topologyKey: kubernetes.io/hostname
              labelSelector:
                matchLabels:
                  app.kubernetes.io/name: plimsoll
                  app.kubernetes.io/instance: "plimsoll"
                  app.kubernetes.io/component: controller
      securityContext:
        runAsNonRoot: true
        runAsUser: 65532
        runAsGroup: 65532
        seccompProfile: {type: RuntimeDefault}
      containers:
      - name: plimsoll
        image: "plimsoll:0.1.0"
        imagePullPolicy: IfNotPresent
        args:
        - run
        - --listen=:10290
        - --config=/etc/plimsoll/config/config.yaml
        - --controllers=scheduler,workloads
        env: []
        ports: [{name: metrics, containerPort: 10290}]
        livenessProbe:
          httpGet: {path: /healthz, port: metrics}
          timeoutSeconds: 5
          failureThreshold: 6
        readinessProbe:
          httpGet: {path: /readyz, port: metrics}
          timeoutSeconds: 5
        resources: {"requests":{"cpu":"100m","memory":"256Mi"}}
        securityContext:
          allowPrivilegeEscalation: false
          readOnlyRootFilesystem: true
          capabilities: {drop: [ALL]}
        volumeMounts:
        - {name: config, mountPath: /etc/plimsoll/config, readOnly: true}
      volumes:
      - {name: config, configMap: {name: plimsoll-config}}
---
# Source: plimsoll/templates/controller-rights.yaml
# `patch` on pods is there for annotations and surges. RBAC cannot say so, and it would also allow a change of image.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: plimsoll
  labels:
    app.kubernetes.io/name: plimsoll
    app.kubernetes.io/instance: "plimsoll"
spec:
  matchConstraints:
    resourceRules: [{apiGroups: [""], apiVersions: [v1], operations: [UPDATE], resources: [pods]}]
  matchConditions:
  - name: controller
    expression: request.userInfo.username == "system:serviceaccount:kube-system:plimsoll"
  validations:
  - expression: >-
      object.spec == oldObject.spec && [[object, oldObject], [oldObject, object]].all(pair,
      pair[0].metadata.?labels.orValue({}).all(key, key == "plimsoll.dev/surge" ||
      pair[1].metadata.?labels[?key] == pair[0].metadata.?labels[?key]))
    message: Plimsoll may not change a pod's spec or labels
---
# Source: plimsoll/templates/controller-rights.yaml
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: plimsoll
  labels:
    app.kubernetes.io/name: plimsoll
    app.kubernetes.io/instance: "plimsoll"
spec:
  policyName: plimsoll
  validationActions: [Deny]

{{- if include "plimsoll.controllers" . }}
{{- $name := include "plimsoll.name" . }}
{{- $writes := not .Values.dryRun }}
{{- $scheduler := .Values.scheduler.enabled }}
{{- $workloads := .Values.workloads.enabled }}
{{- $nodes := .Values.nodes.enabled }}
{{- $drains := and $nodes .Values.nodes.scaleDown }}
{{- $clusterApi := and $nodes (eq .Values.nodes.cloudProvider "clusterapi") (not .Values.nodes.cloudConfigSecret) }}
apiVersion: v1
kind: ServiceAccount
metadata:
  name: {{ $name }}
  namespace: {{ .Release.Namespace }}
  labels: {{- include "plimsoll.labels" . | nindent 4 }}
  {{- with .Values.controller.serviceAccountAnnotations }}
  annotations: {{ toJson . }}
  {{- end }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: {{ $name }}
  labels: {{- include "plimsoll.labels" . | nindent 4 }}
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
{{- if $writes }}
- {apiGroups: [events.k8s.io], resources: [events], verbs: [create, patch]}
{{- end }}

{{- if and $scheduler $writes }}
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
{{- end }}

{{- if or $workloads $nodes }}
# What either kind of scaling reads.
- {apiGroups: [scaling.autoscaling.custom], resources: [hybridscalers], verbs: [list, watch]}
- {apiGroups: [autoscaling], resources: [horizontalpodautoscalers], verbs: [list, watch]}
- {apiGroups: [autoscaling.k8s.io], resources: [verticalpodautoscalers], verbs: [list, watch]}
- {apiGroups: [keda.sh], resources: [scaledobjects], verbs: [list, watch]}
- {apiGroups: [apps], resources: [deployments, daemonsets], verbs: [list, watch]}
- {apiGroups: [batch], resources: [jobs, cronjobs], verbs: [list, watch]}
- {apiGroups: [argoproj.io], resources: [rollouts], verbs: [list, watch]}
- {apiGroups: [""], resources: [limitranges, resourcequotas], verbs: [list, watch]}
{{- end }}

{{- if $workloads }}
# Workload scaling.
- {apiGroups: [custom.metrics.k8s.io, external.metrics.k8s.io], resources: ["*"], verbs: [get, list]}
{{- range .Values.workloads.targets }}
{{- $target := splitn "." 2 . }}
- {apiGroups: [{{ $target._1 | default "" | quote }}], resources: [{{ print $target._0 "/scale" | quote }}], verbs: [get{{ if $writes }}, patch{{ end }}]}
{{- end }}
{{- range .Values.workloads.owners }}
{{- $owner := splitn "." 2 . }}
- {apiGroups: [{{ $owner._1 | default "" | quote }}], resources: [{{ quote $owner._0 }}], verbs: [list]}
{{- end }}
{{- with include "plimsoll.webhook" . }}
- apiGroups: [admissionregistration.k8s.io]
  resources: [mutatingwebhookconfigurations]
  resourceNames: [{{ . }}]
  verbs: [get, patch]
{{- end }}
{{- if $writes }}
- {apiGroups: [scaling.autoscaling.custom], resources: [hybridscalers], verbs: [create, patch, delete]}
- {apiGroups: [scaling.autoscaling.custom], resources: [hybridscalers/status], verbs: [patch]}
- {apiGroups: [""], resources: [pods, pods/resize], verbs: [patch]}
- {apiGroups: [""], resources: [pods], verbs: [get]}
- {apiGroups: [""], resources: [pods/eviction], verbs: [create]}
{{- end }}
{{- end }}

{{- if $nodes }}
# Node scaling.
- {apiGroups: [""], resources: [podtemplates], verbs: [list, watch]}
- {apiGroups: [autoscaling.x-k8s.io], resources: [provisioningrequests], verbs: [list, watch]}
- {apiGroups: [node.k8s.io], resources: [runtimeclasses], verbs: [list, watch]}
- {apiGroups: [coordination.k8s.io], resources: [leases], resourceNames: [cluster-autoscaler], verbs: [list]}
{{- if $writes }}
- {apiGroups: [autoscaling.x-k8s.io], resources: [provisioningrequests/status], verbs: [patch]}
# Also without scaleDown, to undo a drain that was under way when it was turned off.
- {apiGroups: [""], resources: [nodes], verbs: [get, patch]}
{{- end }}
{{- if and $writes $drains }}
- {apiGroups: [""], resources: [pods/eviction], verbs: [create]}
- {apiGroups: [""], resources: [pods], verbs: [get, patch]}
{{- end }}
{{- end }}
{{- if and $nodes (eq .Values.nodes.cloudProvider "karpenter") }}
- {apiGroups: [karpenter.sh], resources: [nodepools], verbs: [get, list]}
- {apiGroups: [karpenter.sh], resources: [nodeclaims], verbs: [get, list, watch{{ if $writes }}, create, delete{{ end }}]}
- apiGroups: [karpenter.k8s.aws, eks.amazonaws.com, karpenter.azure.com, karpenter.kwok.sh]
  resources: [ec2nodeclasses, nodeclasses, aksnodeclasses, kwoknodeclasses]
  verbs: [get]
{{- if $writes }}
# Where the API server checks owner references, a claim may block the deletion of its pool only with this.
- {apiGroups: [karpenter.sh], resources: [nodepools/finalizers], verbs: [update]}
{{- end }}
{{- end }}
{{- if $clusterApi }}
- {apiGroups: [cluster.x-k8s.io], resources: [clusters, machinedeployments, machinesets, machinepools], verbs: [list]}
- {apiGroups: [cluster.x-k8s.io], resources: [machines], verbs: [list, watch]}
{{- with .Values.nodes.infrastructureGroups }}
- {apiGroups: {{ toJson . }}, resources: ["*"], verbs: [get]}
{{- end }}
{{- if $writes }}
- apiGroups: [cluster.x-k8s.io]
  resources: [machines, machinedeployments/scale, machinesets/scale, machinepools/scale]
  verbs: [get, patch]
{{- end }}
{{- end }}
---
{{ include "plimsoll.binding" (dict "root" . "name" $name "kind" "ClusterRole") }}
---
{{- $namespace := include "plimsoll.stateNamespace" . }}
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: {{ $name }}
  namespace: {{ $namespace }}
  labels: {{- include "plimsoll.labels" . | nindent 4 }}
rules:
{{- if $writes }}
# RBAC cannot tie a creation to a name.
- {apiGroups: [coordination.k8s.io], resources: [leases], verbs: [create]}
- apiGroups: [coordination.k8s.io]
  resources: [leases]
  resourceNames: [{{ include "plimsoll.lease" . }}]
  verbs: [get, update]
{{- end }}
{{- if or $workloads $nodes }}
- apiGroups: [""]
  resources: [configmaps]
  resourceNames: [plimsoll-disruption{{ if $nodes }}, plimsoll-nodes{{ end }}]
  verbs: [get{{ if $writes }}, create, patch{{ end }}]
{{- end }}
{{- if $nodes }}
- {apiGroups: [""], resources: [configmaps], resourceNames: [cluster-autoscaler-priority-expander], verbs: [get]}
{{- end }}
---
{{ include "plimsoll.binding" (dict "root" . "name" $name "kind" "Role" "namespace" $namespace) }}
{{- if and $writes (or $scheduler $workloads $drains) }}
---
# `patch` on pods is there for annotations and surges. RBAC cannot say so, and it would also allow a change of image.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: {{ $name }}
  labels: {{- include "plimsoll.labels" . | nindent 4 }}
spec:
  matchConstraints:
    resourceRules: [{apiGroups: [""], apiVersions: [v1], operations: [UPDATE], resources: [pods]}]
  matchConditions:
  - name: controller
    expression: request.userInfo.username == "system:serviceaccount:{{ .Release.Namespace }}:{{ $name }}"
  validations:
  - expression: >-
      object.spec == oldObject.spec && [[object, oldObject], [oldObject, object]].all(pair,
      pair[0].metadata.?labels.orValue({}).all(key, key == "plimsoll.dev/surge" ||
      pair[1].metadata.?labels[?key] == pair[0].metadata.?labels[?key]))
    message: Plimsoll may not change a pod's spec or labels
---
{{ include "plimsoll.enforce" (dict "root" . "name" $name) }}
{{- end }}
{{- end }}

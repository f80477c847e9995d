{{- if .Values.agent.enabled }}
{{- $name := print (include "plimsoll.name" .) "-agent" }}
{{- $isAgent := printf "request.userInfo.username == \"system:serviceaccount:%s:%s\"" .Release.Namespace $name }}
{{- $ownNodes := "request.userInfo.?extra[?\"authentication.kubernetes.io/node-name\"].orValue([])" }}
apiVersion: v1
kind: ServiceAccount
metadata:
  name: {{ $name }}
  namespace: {{ .Release.Namespace }}
  labels: {{- include "plimsoll.labels" . | nindent 4 }}
  {{- with .Values.agent.serviceAccountAnnotations }}
  annotations: {{ toJson . }}
  {{- end }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: {{ $name }}
  labels: {{- include "plimsoll.labels" . | nindent 4 }}
rules:
- {apiGroups: [""], resources: [nodes, pods], verbs: [list, watch]}
# Also without agent.lending: an annotation can turn lending on for one node, and what was lent must be taken back.
- {apiGroups: [""], resources: [nodes/status], verbs: [patch]}
- {apiGroups: [""], resources: [pods/eviction], verbs: [create]}
- {apiGroups: [node.katalyst.kubewharf.io], resources: [customnoderesources], verbs: [create, patch]}
- {apiGroups: [node.katalyst.kubewharf.io], resources: [customnoderesources/status], verbs: [patch]}
{{- if .Values.agent.topology }}
- {apiGroups: [topology.node.k8s.io], resources: [noderesourcetopologies], verbs: [create, patch]}
{{- end }}
---
{{ include "plimsoll.binding" (dict "root" . "name" $name "kind" "ClusterRole") }}
---
# All agents share a service account, but the token in each pod names its node.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: {{ $name }}
  labels: {{- include "plimsoll.labels" . | nindent 4 }}
spec:
  matchConstraints:
    resourceRules:
    - {apiGroups: [""], apiVersions: [v1], operations: [CREATE, UPDATE], resources: [nodes/status, pods/eviction]}
    - apiGroups: [topology.node.k8s.io, node.katalyst.kubewharf.io]
      apiVersions: ["*"]
      operations: [CREATE, UPDATE]
      resources: [noderesourcetopologies, customnoderesources, customnoderesources/status]
  matchConditions:
  - name: agent
    expression: {{ $isAgent }}
  variables:
  - name: isEviction
    expression: request.resource.resource == "pods"
  validations:
  - expression: variables.isEviction || request.name in {{ $ownNodes }}
    message: an agent may change only its own node
  - expression: request.resource.resource != "nodes" || object.metadata.?labels == oldObject.metadata.?labels
    message: an agent may not change its node's labels
  - expression: '!variables.isEviction || object.metadata.?labels[?"plimsoll.dev/evicted-by"].orValue("") == "agent"'
    message: an agent must label its evictions plimsoll.dev/evicted-by=agent
---
{{ include "plimsoll.enforce" (dict "root" . "name" $name) }}
---
# An Eviction does not say where its pod runs, so this policy is put to each pod of the namespace in turn. The label
# spares everyone else's evictions that cost.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: {{ $name }}-evictions
  labels: {{- include "plimsoll.labels" . | nindent 4 }}
spec:
  paramKind: {apiVersion: v1, kind: Pod}
  matchConstraints:
    objectSelector: {matchLabels: {plimsoll.dev/evicted-by: agent}}
    resourceRules: [{apiGroups: [""], apiVersions: [v1], operations: [CREATE], resources: [pods/eviction]}]
  matchConditions:
  - name: agent
    expression: {{ $isAgent }}
  - name: victim
    expression: params.metadata.name == request.name
  validations:
  - expression: params.spec.?nodeName.orValue("") in {{ $ownNodes }}
    message: an agent may evict only the pods of its own node
---
{{ include "plimsoll.enforce" (dict "root" . "name" (print $name "-evictions")) }}
  paramRef: {selector: {}, parameterNotFoundAction: Allow}
{{- end }}

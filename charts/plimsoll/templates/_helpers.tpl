{{- define "plimsoll.name" -}}
{{- $usual := contains "plimsoll" .Release.Name | ternary .Release.Name (print .Release.Name "-plimsoll") }}
{{- .Values.fullnameOverride | default $usual | trunc 50 | trimSuffix "-" }}
{{- end }}

{{- define "plimsoll.labels" -}}
app.kubernetes.io/name: plimsoll
app.kubernetes.io/instance: {{ .Release.Name | quote }}
{{- end }}

{{/* Selects the controller's pods. */}}
{{- define "plimsoll.controllerLabels" -}}
{{ include "plimsoll.labels" . }}
app.kubernetes.io/component: controller
{{- end }}

{{- define "plimsoll.image" -}}
{{- $image := printf "%s:%v" .Values.image.repository (.Values.image.tag | default .Chart.AppVersion) -}}
image: {{ list $image .Values.image.digest | compact | join "@" | quote }}
imagePullPolicy: {{ .Values.image.pullPolicy }}
{{- end }}

{{- define "plimsoll.probes" -}}
ports: [{name: metrics, containerPort: 10290}]
livenessProbe:
  httpGet: {path: /healthz, port: metrics}
  timeoutSeconds: 5
  failureThreshold: 6
readinessProbe:
  httpGet: {path: /readyz, port: metrics}
  timeoutSeconds: 5
{{- end }}

{{/* Takes the values of `controller` or `agent`. */}}
{{- define "plimsoll.placement" -}}
priorityClassName: {{ .priorityClassName | quote }}
nodeSelector: {{ toJson .nodeSelector }}
tolerations: {{ toJson .tolerations }}
{{- end }}

{{/* The parts that are on, as --controllers takes them. Empty if there is no controller to run. */}}
{{- define "plimsoll.controllers" -}}
{{- $parts := list }}
{{- range list "scheduler" "workloads" "nodes" }}
{{- if (get $.Values .).enabled }}{{ $parts = append $parts . }}{{ end }}
{{- end }}
{{- join "," $parts }}
{{- end }}

{{/* Empty unless the webhook is served. A dry run sizes nothing, and releases before the webhook lack its values. */}}
{{- define "plimsoll.webhook" -}}
{{- if and (.Values.webhook).enabled (not .Values.dryRun) }}{{ include "plimsoll.name" . }}{{ end }}
{{- end }}

{{- define "plimsoll.config" -}}
{{- $head := dict "apiVersion" "kubescheduler.config.k8s.io/v1" "kind" "KubeSchedulerConfiguration" }}
{{- toYaml (mergeOverwrite $head (deepCopy .Values.scheduler.config)) }}
{{- end }}

{{/* The Lease that `plimsoll run` takes, by the same rule. */}}
{{- define "plimsoll.lease" -}}
{{- $name := dig "leaderElection" "resourceName" "" .Values.scheduler.config }}
{{- if not .Values.scheduler.enabled }}
{{- has $name (list "" "kube-scheduler") | ternary "plimsoll" $name }}-{{ include "plimsoll.controllers" . | replace "," "-" }}
{{- else }}
{{- $usual := "plimsoll" }}
{{- range .Values.scheduler.config.profiles }}
{{- if eq (.schedulerName | default "default-scheduler") "default-scheduler" }}{{ $usual = "kube-scheduler" }}{{ end }}
{{- end }}
{{- $name | default $usual }}
{{- end }}
{{- end }}

{{/* Where the Lease and Plimsoll's ConfigMaps are. */}}
{{- define "plimsoll.stateNamespace" -}}
{{ dig "leaderElection" "resourceNamespace" "" .Values.scheduler.config | default "kube-system" }}
{{- end }}

{{/* Binds a role to the service account of the same name. Takes `root`, `name`, `kind` and, for a Role, `namespace`. */}}
{{- define "plimsoll.binding" -}}
apiVersion: rbac.authorization.k8s.io/v1
kind: {{ .kind }}Binding
metadata:
  name: {{ .name }}
  {{- with .namespace }}
  namespace: {{ . }}
  {{- end }}
  labels: {{- include "plimsoll.labels" .root | nindent 4 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: {{ .kind }}, name: {{ .name }}}
subjects: [{kind: ServiceAccount, name: {{ .name }}, namespace: {{ .root.Release.Namespace }}}]
{{- end }}

{{/* Puts the admission policy `name` in force. Takes `root` too. */}}
{{- define "plimsoll.enforce" -}}
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: {{ .name }}
  labels: {{- include "plimsoll.labels" .root | nindent 4 }}
spec:
  policyName: {{ .name }}
  validationActions: [Deny]
{{- end }}

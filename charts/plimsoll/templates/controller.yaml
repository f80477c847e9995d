{{- if include "plimsoll.controllers" . }}
{{- $name := include "plimsoll.name" . }}
{{- $cloudConfig := and .Values.nodes.enabled .Values.nodes.cloudConfigSecret }}
{{- if and .Values.nodes.enabled (eq .Values.nodes.cloudProvider "externalgrpc") (not $cloudConfig) }}
{{- fail "externalgrpc needs nodes.cloudConfigSecret, the name of a Secret with the key cloud-config" }}
{{- end }}
{{- $prometheus := and .Values.workloads.enabled .Values.workloads.prometheusSecret | default dict }}
{{- $keys := omit $prometheus "name" | values | compact }}
{{- if and (or $prometheus.name $keys) (not (and $prometheus.name $keys .Values.workloads.prometheusAddress)) }}
{{- fail "workloads.prometheusSecret needs a name, at least one key, and workloads.prometheusAddress" }}
{{- end }}
{{- $env := .Values.controller.extraEnv | default list }}
{{- with $prometheus.usernameKey }}
{{- $from := dict "secretKeyRef" (dict "name" $prometheus.name "key" .) }}
{{- $env = append $env (dict "name" "PLIMSOLL_PROMETHEUS_USERNAME" "valueFrom" $from) }}
{{- end }}
{{- $elects := dig "leaderElection" "leaderElect" true .Values.scheduler.config }}
{{- /* Without a lease, two replicas would both act. */}}
{{- $replicas := and $elects (not .Values.dryRun) | ternary .Values.controller.replicas (min 1 .Values.controller.replicas) }}
apiVersion: v1
kind: ConfigMap
metadata:
  name: {{ $name }}-config
  namespace: {{ .Release.Namespace }}
  labels: {{- include "plimsoll.labels" . | nindent 4 }}
data:
  config.yaml: | {{- include "plimsoll.config" . | nindent 4 }}
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: {{ $name }}
  namespace: {{ .Release.Namespace }}
  labels: {{- include "plimsoll.labels" . | nindent 4 }}
spec:
  replicas: {{ $replicas }}
  {{- if not $elects }}
  strategy: {type: Recreate}
  {{- end }}
  selector:
    matchLabels: {{- include "plimsoll.controllerLabels" . | nindent 6 }}
  template:
    metadata:
      labels: {{- merge (include "plimsoll.controllerLabels" . | fromYaml) (.Values.controller.podLabels | default dict) | toYaml | nindent 8 }}
      annotations:
        plimsoll.dev/config-checksum: {{ include "plimsoll.config" . | sha256sum }}
        {{- with .Values.controller.podAnnotations }}{{ toYaml . | nindent 8 }}{{ end }}
    spec:
      # Plimsoll must be able to start when Plimsoll is not running.
      schedulerName: default-scheduler
      serviceAccountName: {{ $name }}
      imagePullSecrets: {{ toJson .Values.image.pullSecrets }}
      {{- include "plimsoll.placement" .Values.controller | nindent 6 }}
      {{- with .Values.controller.topologySpreadConstraints }}
      topologySpreadConstraints:
      {{- range . }}
      {{- $own := dict "labelSelector" (dict "matchLabels" (include "plimsoll.controllerLabels" $ | fromYaml)) }}
      - {{ hasKey . "labelSelector" | ternary . (merge $own .) | toJson }}
      {{- end }}
      {{- end }}
      {{- if .Values.controller.affinity }}
      affinity: {{ toJson .Values.controller.affinity }}
      {{- else }}
      affinity:
        {{- if and .Values.nodes.enabled (not .Values.dryRun) (eq .Values.nodes.cloudProvider "karpenter") }}
        # On a node of a pool that it manages, nothing would buy a node for Plimsoll itself.
        nodeAffinity:
          requiredDuringSchedulingIgnoredDuringExecution:
            nodeSelectorTerms: [{matchExpressions: [{key: karpenter.sh/nodepool, operator: DoesNotExist}]}]
        {{- end }}
        podAntiAffinity:
          preferredDuringSchedulingIgnoredDuringExecution:
          - weight: 100
            podAffinityTerm:
              topologyKey: kubernetes.io/hostname
              labelSelector:
                matchLabels: {{- include "plimsoll.controllerLabels" . | nindent 18 }}
      {{- end }}
      securityContext:
        runAsNonRoot: true
        runAsUser: 65532
        runAsGroup: 65532
        seccompProfile: {type: RuntimeDefault}
      containers:
      - name: plimsoll
        {{- include "plimsoll.image" . | nindent 8 }}
        args:
        - run
        - --listen=:10290
        - --config=/etc/plimsoll/config/config.yaml
        - --controllers={{ include "plimsoll.controllers" . }}
        {{- if .Values.dryRun }}
        - --dry-run
        {{- end }}
        {{- with and .Values.workloads.enabled .Values.workloads.prometheusAddress }}
        - {{ print "--prometheus-address=" . | quote }}
        {{- end }}
        {{- range $file := list "token" "password" "ca" }}
        {{- with get $prometheus (print $file "Key") }}
        - {{ printf "--prometheus-%s-file=/etc/plimsoll/prometheus/%s" $file . | quote }}
        {{- end }}
        {{- end }}
        {{- with include "plimsoll.webhook" . }}
        - --webhook-configuration={{ . }}
        - --webhook-listen=:{{ $.Values.webhook.port }}
        {{- end }}
        {{- if .Values.nodes.enabled }}
        - --cloud-provider={{ .Values.nodes.cloudProvider }}
        - --scale-down-enabled={{ .Values.nodes.scaleDown }}
        {{- end }}
        {{- if $cloudConfig }}
        - --cloud-config=/etc/plimsoll/cloud/cloud-config
        {{- end }}
        {{- range .Values.controller.extraArgs }}
        - {{ quote . }}
        {{- end }}
        env: {{ toJson $env }}
        {{- include "plimsoll.probes" . | nindent 8 }}
        resources: {{ toJson .Values.controller.resources }}
        securityContext:
          allowPrivilegeEscalation: false
          readOnlyRootFilesystem: true
          capabilities: {drop: [ALL]}
        volumeMounts:
        - {name: config, mountPath: /etc/plimsoll/config, readOnly: true}
        {{- if $cloudConfig }}
        - {name: cloud, mountPath: /etc/plimsoll/cloud, readOnly: true}
        {{- end }}
        {{- if $prometheus.name }}
        - {name: prometheus, mountPath: /etc/plimsoll/prometheus, readOnly: true}
        {{- end }}
        {{- with .Values.controller.extraVolumeMounts }}{{ toYaml . | nindent 8 }}{{ end }}
      volumes:
      - {name: config, configMap: {name: {{ $name }}-config}}
      {{- if $cloudConfig }}
      - {name: cloud, secret: {secretName: {{ quote $cloudConfig }}}}
      {{- end }}
      {{- with $prometheus.name }}
      - {name: prometheus, secret: {secretName: {{ quote . }}}}
      {{- end }}
      {{- with .Values.controller.extraVolumes }}{{ toYaml . | nindent 6 }}{{ end }}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: {{ $name }}
  namespace: {{ .Release.Namespace }}
  labels: {{- include "plimsoll.labels" . | nindent 4 }}
spec:
  maxUnavailable: 1
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels: {{- include "plimsoll.controllerLabels" . | nindent 6 }}
{{- end }}

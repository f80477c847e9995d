{{- if include "plimsoll.controllers" . }}
{{- $name := include "plimsoll.name" . }}
{{- $cloudConfig := and .Values.nodes.enabled .Values.nodes.cloudConfigSecret }}
{{- if and .Values.nodes.enabled (eq .Values.nodes.cloudProvider "externalgrpc") (not $cloudConfig) }}
{{- fail "externalgrpc needs nodes.cloudConfigSecret, the name of a Secret with the key cloud-config" }}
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
    matchLabels:
      {{- include "plimsoll.labels" . | nindent 6 }}
      app.kubernetes.io/component: controller
  template:
    metadata:
      labels:
        {{- include "plimsoll.labels" . | nindent 8 }}
        app.kubernetes.io/component: controller
      annotations:
        plimsoll.dev/config-checksum: {{ include "plimsoll.config" . | sha256sum }}
        {{- with .Values.controller.podAnnotations }}{{ toYaml . | nindent 8 }}{{ end }}
    spec:
      # Plimsoll must be able to start when Plimsoll is not running.
      schedulerName: default-scheduler
      serviceAccountName: {{ $name }}
      imagePullSecrets: {{ toJson .Values.image.pullSecrets }}
      {{- include "plimsoll.placement" .Values.controller | nindent 6 }}
      affinity:
        podAntiAffinity:
          preferredDuringSchedulingIgnoredDuringExecution:
          - weight: 100
            podAffinityTerm:
              topologyKey: kubernetes.io/hostname
              labelSelector:
                matchLabels:
                  {{- include "plimsoll.labels" . | nindent 18 }}
                  app.kubernetes.io/component: controller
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
        env: {{ toJson .Values.controller.extraEnv }}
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
        {{- with .Values.controller.extraVolumeMounts }}{{ toYaml . | nindent 8 }}{{ end }}
      volumes:
      - {name: config, configMap: {name: {{ $name }}-config}}
      {{- if $cloudConfig }}
      - {name: cloud, secret: {secretName: {{ quote $cloudConfig }}}}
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
    matchLabels:
      {{- include "plimsoll.labels" . | nindent 6 }}
      app.kubernetes.io/component: controller
{{- end }}

{{- if .Values.agent.enabled }}
{{- if .Values.dryRun }}{{ fail "the agent has no dry run: set agent.enabled=false while dryRun is on" }}{{ end }}
{{- $name := print (include "plimsoll.name" .) "-agent" }}
{{- $kubeletConfig := and .Values.agent.topology .Values.agent.kubeletConfig }}
apiVersion: apps/v1
kind: DaemonSet
metadata:
  name: {{ $name }}
  namespace: {{ .Release.Namespace }}
  labels: {{- include "plimsoll.labels" . | nindent 4 }}
spec:
  updateStrategy:
    rollingUpdate: {maxUnavailable: 10%}
  selector:
    matchLabels:
      {{- include "plimsoll.labels" . | nindent 6 }}
      app.kubernetes.io/component: agent
  template:
    metadata:
      {{- $own := set (include "plimsoll.labels" . | fromYaml) "app.kubernetes.io/component" "agent" }}
      labels: {{- merge $own (.Values.agent.podLabels | default dict) | toYaml | nindent 8 }}
      annotations: {{ toJson .Values.agent.podAnnotations }}
    spec:
      serviceAccountName: {{ $name }}
      # Time to finish publishing an offer and then withdraw it, with a slow API server.
      terminationGracePeriodSeconds: 65
      imagePullSecrets: {{ toJson .Values.image.pullSecrets }}
      {{- include "plimsoll.placement" .Values.agent | nindent 6 }}
      {{- with .Values.agent.affinity }}
      affinity: {{ toJson . }}
      {{- end }}
      containers:
      - name: agent
        {{- include "plimsoll.image" . | nindent 8 }}
        args:
        - agent
        - --listen=:10290
        - --cgroup-root=/host/cgroup
        - --podresources-socket=/host/pod-resources/kubelet.sock
        - --enable-reclaim={{ .Values.agent.lending }}
        {{- if not .Values.agent.topology }}
        - --no-topology
        {{- else if $kubeletConfig }}
        - --kubelet-config-file=/host/kubelet-config
        {{- end }}
        {{- range .Values.agent.extraArgs }}
        - {{ quote . }}
        {{- end }}
        env:
        - {name: NODE_NAME, valueFrom: {fieldRef: {fieldPath: spec.nodeName}}}
        {{- include "plimsoll.probes" . | nindent 8 }}
        resources: {{ toJson .Values.agent.resources }}
        # Root owns the cgroup files and the kubelet's socket, so no capability is needed.
        securityContext:
          runAsUser: 0
          allowPrivilegeEscalation: false
          readOnlyRootFilesystem: true
          capabilities: {drop: [ALL]}
          seccompProfile: {type: RuntimeDefault}
          seLinuxOptions: {type: spc_t}
        volumeMounts:
        - {name: cgroup, mountPath: /host/cgroup}
        - {name: pod-resources, mountPath: /host/pod-resources, readOnly: true}
        {{- if $kubeletConfig }}
        - {name: kubelet-config, mountPath: /host/kubelet-config, readOnly: true}
        {{- end }}
      volumes:
      - {name: cgroup, hostPath: {path: /sys/fs/cgroup, type: Directory}}
      - {name: pod-resources, hostPath: {path: {{ quote .Values.agent.podResourcesDir }}, type: Directory}}
      {{- if $kubeletConfig }}
      - {name: kubelet-config, hostPath: {path: {{ quote $kubeletConfig }}, type: File}}
      {{- end }}
{{- else if .Values.agent.lending }}
{{- fail "agent.lending needs agent.enabled" }}
{{- end }}

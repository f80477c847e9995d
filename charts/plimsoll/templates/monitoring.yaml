{{- $name := include "plimsoll.name" . }}
{{- $labels := merge (include "plimsoll.labels" . | fromYaml) .Values.monitoring.labels }}
{{- if .Values.monitoring.prometheusOperator }}
apiVersion: monitoring.coreos.com/v1
kind: PodMonitor
metadata:
  name: {{ $name }}
  namespace: {{ .Release.Namespace }}
  labels: {{ toJson $labels }}
spec:
  selector:
    matchLabels: {{- include "plimsoll.labels" . | nindent 6 }}
  podMetricsEndpoints:
  - port: metrics
    # kube-scheduler has metrics of the same names, so the alerts and the dashboard select on the job.
    relabelings:
    - {sourceLabels: [__meta_kubernetes_pod_label_app_kubernetes_io_component], targetLabel: job, replacement: plimsoll-$1}
    - {sourceLabels: [__meta_kubernetes_pod_node_name], targetLabel: node}
---
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata:
  name: {{ $name }}
  namespace: {{ .Release.Namespace }}
  labels: {{ toJson $labels }}
spec: {{- .Files.Get "monitoring/alerts.yaml" | nindent 2 }}
{{- end }}
{{- if .Values.monitoring.grafanaDashboard }}
---
apiVersion: v1
kind: ConfigMap
metadata:
  name: {{ $name }}-dashboard
  namespace: {{ .Release.Namespace }}
  labels: {{ merge (dict "grafana_dashboard" "1") $labels | toJson }}
data:
  plimsoll.json: {{ .Files.Get "monitoring/dashboard.json" | quote }}
{{- end }}

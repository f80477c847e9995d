{{- if and (.Values.webhook).enabled (not .Values.workloads.enabled) }}{{ fail "webhook.enabled needs workloads.enabled" }}{{ end }}
{{- with $name := include "plimsoll.webhook" . }}
apiVersion: v1
kind: Service
metadata:
  name: {{ $name }}-webhook
  namespace: {{ $.Release.Namespace }}
  labels: {{- include "plimsoll.labels" $ | nindent 4 }}
spec:
  selector: {{- include "plimsoll.controllerLabels" $ | nindent 4 }}
  ports: [{name: https, port: 443, targetPort: {{ $.Values.webhook.port }}}]
---
apiVersion: admissionregistration.k8s.io/v1
kind: MutatingWebhookConfiguration
metadata:
  name: {{ $name }}
  labels: {{- include "plimsoll.labels" $ | nindent 4 }}
webhooks:
- name: sizing.plimsoll.dev
  # There is no caBundle here: each replica adds its own certificate.
  clientConfig:
    service: {namespace: {{ $.Release.Namespace }}, name: {{ $name }}-webhook, path: /size}
  rules: [{apiGroups: [""], apiVersions: [v1], operations: [CREATE], resources: [pods]}]
  namespaceSelector: {{ toJson $.Values.webhook.namespaceSelector }}
  # Plimsoll's own pods must not wait for Plimsoll.
  objectSelector:
    matchExpressions: [{key: app.kubernetes.io/name, operator: NotIn, values: [plimsoll]}]
  failurePolicy: Ignore
  timeoutSeconds: {{ $.Values.webhook.timeoutSeconds }}
  # A later webhook may inject a sidecar.
  reinvocationPolicy: IfNeeded
  sideEffects: None
  admissionReviewVersions: [v1]
{{- end }}

{{/* Sandboxes outlive an uninstall, so their namespace is kept, and with it the policy and quota that confine them. */}}
{{- $namespace := include "sandboxd.sandboxNamespace" . }}
{{- if .Values.sandbox.createNamespace }}
apiVersion: v1
kind: Namespace
metadata:
  name: {{ quote $namespace }}
  labels:
    {{- include "sandboxd.labels" . | nindent 4 }}
    pod-security.kubernetes.io/enforce: restricted
  annotations: {helm.sh/resource-policy: keep}
{{- end }}
---
apiVersion: v1
kind: ResourceQuota
metadata:
  name: {{ include "sandboxd.name" . }}
  namespace: {{ quote $namespace }}
  labels: {{- include "sandboxd.labels" . | nindent 4 }}
  annotations: {helm.sh/resource-policy: keep}
spec:
  hard:
    {{- range $resource, $amount := .Values.sandbox.quota }}
    {{ $resource }}: {{ quote $amount }}
    {{- end }}
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: {{ include "sandboxd.name" . }}
  namespace: {{ quote $namespace }}
  labels: {{- include "sandboxd.labels" . | nindent 4 }}
  annotations: {helm.sh/resource-policy: keep}
spec:
  podSelector:
    matchExpressions: [{key: sandboxd.installation, operator: Exists}]
  {{- if eq .Values.network "open" }}
  policyTypes: [Ingress]
  {{- else }}
  policyTypes: [Ingress, Egress]
  egress:
    - to:
        - namespaceSelector:
            matchLabels: {kubernetes.io/metadata.name: {{ quote .Release.Namespace }}}
          podSelector:
            matchLabels: {{- include "sandboxd.selector" . | nindent 14 }}
      ports: [{protocol: TCP, port: 7420}]
  {{- end }}

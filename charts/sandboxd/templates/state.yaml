{{- $name := include "sandboxd.name" . }}
apiVersion: v1
kind: ConfigMap
metadata:
  name: {{ $name }}
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- include "sandboxd.labels" . | nindent 4 }}
data:
  sandboxd.toml: | {{- include "sandboxd.config" . | nindent 4 }}
{{- if not .Values.token.existingSecret }}
{{- $earlier := lookup "v1" "Secret" .Release.Namespace (include "sandboxd.tokenSecret" .) }}
---
apiVersion: v1
kind: Secret
metadata:
  name: {{ include "sandboxd.tokenSecret" . }}
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- include "sandboxd.labels" . | nindent 4 }}
  annotations: {helm.sh/resource-policy: keep}
data:
  {{ quote .Values.token.key }}: {{ dig "data" .Values.token.key (randAlphaNum 40 | b64enc) ($earlier | default dict) | quote }}
  secrets-key: {{ dig "data" "secrets-key" (randAlphaNum 48 | b64enc) ($earlier | default dict) | quote }}
{{- end }}
{{- if not .Values.database.existingSecret }}
---
apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  name: {{ $name }}
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- include "sandboxd.labels" . | nindent 4 }}
  annotations: {helm.sh/resource-policy: keep}
spec:
  accessModes: [ReadWriteOnce]
  resources: {requests: {storage: {{ .Values.persistence.size }}}}
  {{- with .Values.storageClass }}
  storageClassName: {{ quote . }}
  {{- end }}
{{- end }}

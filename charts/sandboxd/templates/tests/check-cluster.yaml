apiVersion: v1
kind: Pod
metadata:
  name: {{ include "sandboxd.name" . }}-test
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- include "sandboxd.labels" . | nindent 4 }}
  annotations:
    helm.sh/hook: test
    helm.sh/hook-delete-policy: before-hook-creation
spec:
  {{- include "sandboxd.pod" . | nindent 2 }}
  restartPolicy: Never
  containers:
    - name: check-cluster
      {{- include "sandboxd.container" . | nindent 6 }}
      args: [check-cluster, --config, /etc/sandboxd/config/sandboxd.toml]
      volumeMounts: [{name: config, mountPath: /etc/sandboxd/config, readOnly: true}]
  volumes: [{name: config, configMap: {name: {{ include "sandboxd.name" . }}}}]

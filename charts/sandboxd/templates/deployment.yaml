{{- $name := include "sandboxd.name" . }}
{{- $postgres := .Values.database.existingSecret }}
{{- if and (gt (int .Values.replicas) 1) (not $postgres) }}
{{- fail "more than one replica needs PostgreSQL: set database.existingSecret to a Secret that holds its URL" }}
{{- end }}
apiVersion: apps/v1
kind: Deployment
metadata:
  name: {{ $name }}
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- include "sandboxd.labels" . | nindent 4 }}
spec:
  replicas: {{ .Values.replicas }}
  {{- if $postgres }}
  # A new replica migrates the database before it is ready, so a failed upgrade leaves the old ones serving.
  strategy: {type: RollingUpdate, rollingUpdate: {maxUnavailable: 0, maxSurge: 1}}
  {{- else }}
  # SQLite has one writer.
  strategy: {type: Recreate}
  {{- end }}
  selector:
    matchLabels: {{- include "sandboxd.selector" . | nindent 6 }}
  template:
    metadata:
      labels: {{- merge (include "sandboxd.selector" . | fromYaml) .Values.podLabels | toYaml | nindent 8 }}
      annotations:
        {{- merge (dict "checksum/config" (include "sandboxd.config" . | sha256sum)) .Values.podAnnotations | toYaml | nindent 8 }}
    spec:
      {{- include "sandboxd.pod" . | nindent 6 }}
      terminationGracePeriodSeconds: 60
      topologySpreadConstraints:
        - topologyKey: kubernetes.io/hostname
          maxSkew: 1
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels: {{- include "sandboxd.selector" . | nindent 14 }}
      {{- if .Values.caBundle.existingConfigMap }}
      # One file with the system's authorities and yours, which Python and git both read.
      initContainers:
        - name: ca-bundle
          {{- include "sandboxd.container" . | nindent 10 }}
          command: [sh, -ec, "cat /etc/ssl/certs/ca-certificates.crt /extra/ca.crt >/trust/ca.crt"]
          volumeMounts:
            - {name: extra-ca, mountPath: /extra}
            - {name: trust, mountPath: /trust}
      {{- end }}
      containers:
        - name: server
          {{- include "sandboxd.container" . | nindent 10 }}
          args: [serve, --config, /etc/sandboxd/config/sandboxd.toml, --host, 0.0.0.0, --port, "7420"]
          ports: [{name: http, containerPort: 7420}]
          env:
            - name: POD_IP
              valueFrom: {fieldRef: {fieldPath: status.podIP}}
            - name: SANDBOXD_REPLICA_URL
              value: http://$(POD_IP):7420
            - name: SANDBOXD_TOKEN
              valueFrom:
                secretKeyRef: {name: {{ include "sandboxd.tokenSecret" . | quote }}, key: {{ quote .Values.token.key }}}
            - name: SANDBOXD_SECRETS_KEY
              valueFrom:
                secretKeyRef: {name: {{ include "sandboxd.tokenSecret" . | quote }}, key: secrets-key, optional: true}
            {{- if $postgres }}
            - name: SANDBOXD_DATABASE_URL
              valueFrom:
                secretKeyRef: {name: {{ quote $postgres }}, key: {{ quote .Values.database.key }}}
            {{- end }}
            {{- if .Values.caBundle.existingConfigMap }}
            - {name: SSL_CERT_FILE, value: /etc/ssl/certs/ca-certificates.crt}
            - {name: REQUESTS_CA_BUNDLE, value: /etc/ssl/certs/ca-certificates.crt}
            {{- end }}
            {{- with .Values.extraEnv }}{{ toYaml . | nindent 12 }}{{ end }}
          {{- with .Values.extraEnvFrom }}
          envFrom: {{ toJson . }}
          {{- end }}
          # Ten minutes for a long migration.
          startupProbe: {httpGet: {path: /healthz, port: http}, periodSeconds: 1, timeoutSeconds: 5, failureThreshold: 600}
          livenessProbe: {httpGet: {path: /healthz, port: http}, periodSeconds: 10, timeoutSeconds: 10, failureThreshold: 6}
          readinessProbe: {httpGet: {path: "/readyz?disk=false", port: http}, periodSeconds: 5, timeoutSeconds: 5, failureThreshold: 3}
          {{- if $postgres }}
          # New requests still arrive until every node has dropped this pod from the Service.
          lifecycle: {preStop: {exec: {command: [sleep, "5"]}}}
          {{- end }}
          volumeMounts:
            - {name: config, mountPath: /etc/sandboxd/config, readOnly: true}
            - {name: data, mountPath: /data}
            - {name: tmp, mountPath: /tmp}
            {{- if .Values.keys }}
            - {name: keys, mountPath: /etc/sandboxd/keys, readOnly: true}
            {{- end }}
            {{- if .Values.caBundle.existingConfigMap }}
            - {name: trust, mountPath: /etc/ssl/certs/ca-certificates.crt, subPath: ca.crt, readOnly: true}
            {{- end }}
            {{- with .Values.extraVolumeMounts }}{{ toYaml . | nindent 12 }}{{ end }}
      volumes:
        - {name: config, configMap: {name: {{ $name }}}}
        - {name: tmp, emptyDir: {}}
        {{- if $postgres }}
        # Only git mirrors, which are fetched again.
        - {name: data, emptyDir: {}}
        {{- else }}
        - {name: data, persistentVolumeClaim: {claimName: {{ $name }}}}
        {{- end }}
        {{- with .Values.keys }}
        - name: keys
          projected:
            sources:
              {{- range $path, $key := . }}
              - secret: {name: {{ quote $key.existingSecret }}, items: [{key: {{ quote $key.key }}, path: {{ quote $path }}}]}
              {{- end }}
        {{- end }}
        {{- with .Values.caBundle }}{{ if .existingConfigMap }}
        - {name: trust, emptyDir: {}}
        - name: extra-ca
          configMap: {name: {{ quote .existingConfigMap }}, items: [{key: {{ quote .key }}, path: ca.crt}]}
        {{- end }}{{ end }}
        {{- with .Values.extraVolumes }}{{ toYaml . | nindent 8 }}{{ end }}
{{- if gt (int .Values.replicas) 1 }}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: {{ $name }}
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- include "sandboxd.labels" . | nindent 4 }}
spec:
  maxUnavailable: 1
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels: {{- include "sandboxd.selector" . | nindent 6 }}
{{- end }}

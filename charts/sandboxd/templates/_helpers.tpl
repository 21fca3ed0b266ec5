{{- define "sandboxd.name" -}}
{{- ternary .Release.Name (printf "%s-sandboxd" .Release.Name) (contains "sandboxd" .Release.Name) | trunc 53 | trimSuffix "-" -}}
{{- end }}

{{- define "sandboxd.sandboxNamespace" -}}
{{- $namespace := .Values.sandbox.namespace | default (printf "%s-sandboxes" .Release.Name) -}}
{{- if eq $namespace .Release.Namespace -}}
{{- fail "sandbox.namespace must not be the release's own: its policy and quota cover every pod there" -}}
{{- end -}}
{{- $namespace -}}
{{- end }}

{{- define "sandboxd.tokenSecret" -}}
{{- .Values.token.existingSecret | default (printf "%s-token" (include "sandboxd.name" .)) -}}
{{- end }}

{{- define "sandboxd.selector" -}}
app.kubernetes.io/name: sandboxd
app.kubernetes.io/instance: {{ .Release.Name | quote }}
app.kubernetes.io/component: server
{{- end }}

{{- define "sandboxd.labels" -}}
app.kubernetes.io/name: sandboxd
app.kubernetes.io/instance: {{ .Release.Name | quote }}
app.kubernetes.io/version: {{ .Chart.AppVersion | quote }}
app.kubernetes.io/managed-by: {{ .Release.Service }}
{{- end }}

{{/* The server would refuse these names too, but on SQLite only after the running one has stopped. */}}
{{- define "sandboxd.checkConfig" -}}
{{- $known := .Files.Get "settings.yaml" | fromYaml -}}
{{- range $table, $settings := .Values.config -}}
  {{- if not (hasKey $known $table) -}}
    {{- fail (printf "config.%s is unknown; there are %s" $table (keys $known | sortAlpha | join ", ")) -}}
  {{- end -}}
  {{- with $names := get $known $table }}{{ range keys $settings }}{{ if not (has . $names) -}}
    {{- fail (printf "config.%s.%s is unknown; there are %s" $table . (join ", " $names)) -}}
  {{- end }}{{ end }}{{ end -}}
{{- end -}}
{{- end }}

{{/* The server's configuration: `config`, under what the other values say. */}}
{{- define "sandboxd.config" -}}
{{- include "sandboxd.checkConfig" . -}}
{{- $kubernetes := dict "namespace" (include "sandboxd.sandboxNamespace" .) "network" .Values.network -}}
{{- $_ := set $kubernetes "control_url" (printf "http://%s.%s.svc:7420" (include "sandboxd.name" .) .Release.Namespace) -}}
{{- $template := deepCopy .Values.sandbox.podTemplate -}}
{{- with .Values.imagePullSecrets -}}
  {{- $secrets := list -}}
  {{- range . }}{{ $secrets = append $secrets (dict "name" .) }}{{ end -}}
  {{- $template = merge $template (dict "spec" (dict "imagePullSecrets" $secrets)) -}}
{{- end -}}
{{- $optional := dict "storage_class" .Values.storageClass "runtime_class" .Values.sandbox.runtimeClass "image_pull_policy" .Values.imagePullPolicy "pod_template" $template -}}
{{- range $key, $value := $optional }}{{ if $value }}{{ $_ := set $kubernetes $key $value }}{{ end }}{{ end -}}
{{- $ours := dict "kubernetes" $kubernetes "sandbox" (dict "runtime" "kubernetes" "image" .Values.sandbox.image) -}}
{{- range $name, $_ := .Values.keys -}}
  {{- $file := printf "/etc/sandboxd/keys/%s" $name -}}
  {{- $entry := dict "upstreams" (dict $name (dict "api_key_file" $file)) -}}
  {{- $ours = merge $ours (ternary (dict "github" (dict "token_file" $file)) $entry (eq $name "github")) -}}
{{- end -}}
{{- $config := mergeOverwrite (deepCopy .Values.config) $ours -}}
{{- with .Values.ingress }}{{ if .enabled -}}
  {{- $url := printf "%s://%s" (ternary "https" "http" (not (empty .tlsSecret))) .host -}}
  {{- $config = merge $config (dict "server" (dict "public_url" $url)) -}}
{{- end }}{{ end -}}
{{- toToml $config -}}
{{- end }}

{{/* What the server's pods and the test's pod share. */}}
{{- define "sandboxd.pod" -}}
serviceAccountName: {{ include "sandboxd.name" . }}
enableServiceLinks: false
securityContext:
  runAsNonRoot: true
  runAsUser: 1000
  runAsGroup: 1000
  fsGroup: 1000
  fsGroupChangePolicy: OnRootMismatch
  seccompProfile: {type: RuntimeDefault}
{{- with .Values.imagePullSecrets }}
imagePullSecrets:
  {{- range . }}
  - name: {{ quote . }}
  {{- end }}
{{- end }}
{{- range $key, $value := pick .Values "nodeSelector" "tolerations" "affinity" "priorityClassName" }}
{{- if $value }}
{{ $key }}: {{ toJson $value }}
{{- end }}
{{- end }}
{{- end }}

{{- define "sandboxd.container" -}}
image: {{ quote .Values.image }}
{{- with .Values.imagePullPolicy }}
imagePullPolicy: {{ . }}
{{- end }}
resources: {{ toJson .Values.resources }}
terminationMessagePolicy: FallbackToLogsOnError
securityContext:
  allowPrivilegeEscalation: false
  readOnlyRootFilesystem: true
  capabilities: {drop: [ALL]}
{{- end }}

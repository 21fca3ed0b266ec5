# The control plane's image. `make push REGISTRY=...` publishes it and prints this value and sandbox.image.
image: sandboxd-server:latest
# For the control plane and for sandboxes. Empty is Kubernetes' own default.
imagePullPolicy: ""
# Names of Secrets. Each must exist in the release's namespace and in the sandboxes'.
imagePullSecrets: []

# More than one needs PostgreSQL.
replicas: 1
# A Secret that holds a postgresql:// URL. Without one, the store is SQLite on a volume of `persistence.size`.
database:
  existingSecret: ""
  key: url
persistence:
  # Of SQLite's volume, which also holds the git mirrors.
  size: 20Gi
# For that volume and for workspaces. Empty is the cluster's default.
storageClass: ""

# The administrator's token. Without a Secret, one is made at install and kept; name one if Helm only renders the chart.
# Project secrets are encrypted with the same Secret's `secrets-key`, of 32 characters or more.
token:
  existingSecret: ""
  key: token
# Existing Secrets with model keys, by upstream, and with the token for `github`. A changed Secret needs no restart.
#   anthropic: {existingSecret: model-keys, key: anthropic}
keys: {}

# `isolated`: sandboxes reach only the control plane, and none starts until a canary has shown that.
# `open`: no limit on their connections and no canary, so agents reach whatever a pod can.
network: isolated

sandbox:
  # The image of a sandbox whose project names none.
  image: sandboxd:latest
  # The default is RELEASE-sandboxes.
  namespace: ""
  # If false, the namespace must exist.
  createNamespace: true
  # A RuntimeClass for sandboxes' pods, such as gVisor's or Kata's.
  runtimeClass: ""
  # Merged over each sandbox's pod: `metadata` and `spec`. The container's name is `sandbox`.
  podTemplate: {}
  # The namespace's ResourceQuota. Sandboxes that do not fit wait in line.
  quota:
    pods: 130
    persistentvolumeclaims: 500
    requests.cpu: 32
    requests.memory: 128Gi
    requests.storage: 10Ti

# The server's configuration file, as YAML. The values above win over it.
#   limits: {running: 32}
#   sandbox: {memory: 8GiB, spares: 4}
config: {}

# A ConfigMap with further certificate authorities for the control plane, in PEM form.
caBundle:
  existingConfigMap: ""
  key: ca.crt
# Added to the control plane's `env`.
extraEnv: []
# Added to its `envFrom`.
extraEnvFrom: []
# Added to its `volumes`.
extraVolumes: []
# Added to its `volumeMounts`.
extraVolumeMounts: []

# The control plane's. Sandboxes get no token.
serviceAccount:
  annotations: {}
rbac:
  # A ClusterRole that lists storage classes, so that a missing one is named rather than waited for.
  listStorageClasses: true

# This and the next six are for the control plane's pods. For sandboxes, see `sandbox.podTemplate`.
resources:
  requests: {cpu: 250m, memory: 384Mi}
  limits: {memory: 2Gi}
podAnnotations: {}
podLabels: {}
nodeSelector: {}
tolerations: []
affinity: {}
priorityClassName: ""

# The API and the console, on port 7420.
service:
  type: ClusterIP
  annotations: {}
# An Ingress to that Service. It must pass WebSockets, and must not buffer event streams.
ingress:
  enabled: false
  className: ""
  host: ""
  # A Secret with the host's certificate.
  tlsSecret: ""
  annotations: {}
# Has the Prometheus operator scrape `/metrics` with the administrator's token.
serviceMonitor:
  enabled: false
  interval: 30s
  labels: {}

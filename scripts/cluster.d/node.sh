# shellcheck shell=bash
# containerd, the kubelet, kube-proxy and the node's volumes.

import_images() { quietly inside ctr --namespace k8s.io images import -; }

# Every pod needs a pause image. This one is a static init, in the format of `docker save`.
pause_image() {
    local layer
    tar -C "$DIR" -cf "$DIR/layer.tar" pause
    layer=$(sha256sum <"$DIR/layer.tar" | cut -c-64)
    printf '{"os": "linux", "architecture": "%s", "rootfs": {"type": "layers", "diff_ids": ["sha256:%s"]},
        "config": {"User": "65535", "Entrypoint": ["/pause", "-P"]}}' "$(dpkg --print-architecture)" "$layer" \
        >"$DIR/config.json"
    echo '[{"RepoTags": ["localhost/pause:1"], "Config": "config.json", "Layers": ["layer.tar"]}]' >"$DIR/manifest.json"
    tar -C "$DIR" -c manifest.json config.json layer.tar
}

# The score and file limits are the present ones, because changing them takes a capability that a CI machine may lack.
configure_node() {
    mkdir "$DIR/cni"
    cat >"$DIR/cni/pods.conflist" <<JSON
{"cniVersion": "1.0.0", "name": "pods", "plugins": [{"type": "bridge", "isDefaultGateway": true, "hairpinMode": true,
  "ipam": {"type": "host-local", "subnet": "10.$NET.64.0/22"}}]}
JSON
    cat >"$DIR/containerd.toml" <<TOML
version = 2
disabled_plugins = ["io.containerd.internal.v1.opt"]
[plugins."io.containerd.grpc.v1.cri"]
sandbox_image = "localhost/pause:1"
restrict_oom_score_adj = true
cni = { bin_dir = "/usr/lib/cni", conf_dir = "$DIR/cni" }
TOML
    cat >"$DIR/kubelet.yaml" <<YAML
apiVersion: kubelet.config.k8s.io/v1beta1
kind: KubeletConfiguration
authentication: {x509: {clientCAFile: $PKI/ca.crt}}
cgroupDriver: cgroupfs
cgroupRoot: /$NAME
clusterDNS: [$NODE_IP]
clusterDomain: cluster.local
containerRuntimeEndpoint: unix:///run/containerd/containerd.sock
evictionHard: {memory.available: 100Mi}
failCgroupV1: false
failSwapOn: false
imageGCHighThresholdPercent: 100  # a deleted image could not be pulled again
maxOpenFiles: $(ulimit -Hn)
oomScoreAdj: $(cat /proc/self/oom_score_adj)
podPidsLimit: 2048
resolvConf: ""
volumePluginDir: /var/lib/kubelet/plugins-volume
YAML
    cat >"$DIR/kube-proxy.yaml" <<YAML
apiVersion: kubeproxy.config.k8s.io/v1alpha1
kind: KubeProxyConfiguration
bindAddress: $NODE_IP
clientConnection: {kubeconfig: $KUBECONFIG}
clusterCIDR: 10.$NET.64.0/22
conntrack: {maxPerCore: 0}  # that table is the whole machine's
mode: iptables
oomScoreAdj: $(cat /proc/self/oom_score_adj)
YAML
}

node_takes_pods() {
    [ "$(kubectl get node node -o 'jsonpath={.spec.taints}{.status.conditions[?(@.type=="Ready")].status}')" = True ] &&
        inside iptables -t nat -S KUBE-SERVICES | grep default/kubernetes &&
        kubectl get serviceaccount/default configmap/kube-root-ca.crt
}

start_node() {
    configure_node
    # Traffic from a pod to a Service whose pod is on the same bridge must pass through iptables.
    inside sh -c 'echo 1 >/proc/sys/net/bridge/bridge-nf-call-iptables'
    service containerd --config "$DIR/containerd.toml"
    expect containerd inside ctr --connect-timeout 1s version
    pause_image | import_images
    service kubelet --config "$DIR/kubelet.yaml" --kubeconfig "$KUBECONFIG" --node-ip "$NODE_IP"
    service kube-proxy --config "$DIR/kube-proxy.yaml"
    add_volumes 20
    expect "the node" node_takes_pods
}

# Nothing provisions volumes here, and each of these serves one claim only.
add_volumes() {
    local folder
    mkdir -p "$DIR/volumes"
    for _ in $(seq "$1"); do
        folder=$(mktemp -d -p "$DIR/volumes")
        cat <<YAML
---
apiVersion: v1
kind: PersistentVolume
metadata: {generateName: local-}
spec:
  accessModes: [ReadWriteOnce]
  capacity: {storage: 100Gi}
  local: {path: $folder}
  nodeAffinity: {required: {nodeSelectorTerms: [{matchExpressions: [{key: kubernetes.io/hostname, operator: Exists}]}]}}
  storageClassName: local
YAML
    done | kubectl create --validate=false --filename - >/dev/null
}

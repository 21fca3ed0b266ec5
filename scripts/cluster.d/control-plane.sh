# shellcheck shell=bash
# etcd, the API server, the controllers and DNS. Every part shares one administrator's certificate.

PKI=$DIR/pki

# certificate NAME SUBJECT OPENSSL_OPTION...
certificate() {
    local name=$1 subject=$2
    shift 2
    quietly openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:prime256v1 -noenc -days 90 -subj "$subject" \
        -keyout "$PKI/$name.key" -out "$PKI/$name.crt" "$@"
}

make_credentials() {
    local signed=(-CA "$PKI/ca.crt" -CAkey "$PKI/ca.key" -addext basicConstraints=CA:FALSE)
    install -d -m 700 "$PKI"
    certificate ca /CN=test-cluster -addext keyUsage=critical,keyCertSign
    certificate admin /O=system:masters/CN=admin "${signed[@]}"
    certificate api /CN=api "${signed[@]}" -addext "subjectAltName=IP:$NODE_IP,IP:10.$NET.128.1,DNS:kubernetes.default.svc"
    certificate tokens /CN=tokens
    install -m 600 /dev/stdin "$KUBECONFIG" <<YAML
apiVersion: v1
kind: Config
clusters: [{name: test, cluster: {server: "https://$NODE_IP:6443", certificate-authority: $PKI/ca.crt}}]
users: [{name: admin, user: {client-certificate: $PKI/admin.crt, client-key: $PKI/admin.key}}]
contexts: [{name: test, context: {cluster: test, user: admin}}]
current-context: test
YAML
}

start_control_plane() {
    make_credentials
    service etcd --data-dir "$DIR/etcd" --unsafe-no-fsync
    expect etcd inside etcdctl put /started yes
    # WatchList needs a newer etcd than conda-forge has.
    service kube-apiserver --etcd-servers http://127.0.0.1:2379 --feature-gates WatchList=false \
        --advertise-address "$NODE_IP" --service-cluster-ip-range "10.$NET.128.0/20" --authorization-mode RBAC \
        --client-ca-file "$PKI/ca.crt" --tls-cert-file "$PKI/api.crt" --tls-private-key-file "$PKI/api.key" \
        --kubelet-client-certificate "$PKI/admin.crt" --kubelet-client-key "$PKI/admin.key" \
        --kubelet-preferred-address-types InternalIP --service-account-issuer https://kubernetes.default.svc \
        --service-account-key-file "$PKI/tokens.crt" --service-account-signing-key-file "$PKI/tokens.key"
    expect "the API server" kubectl get --raw /readyz --request-timeout 2s

    service kube-scheduler --kubeconfig "$KUBECONFIG" --leader-elect=false --secure-port 0
    service kube-controller-manager --kubeconfig "$KUBECONFIG" --leader-elect=false --secure-port 0 \
        --root-ca-file "$PKI/ca.crt" --service-account-private-key-file "$PKI/tokens.key" \
        --flex-volume-plugin-dir "$DIR/flex-volumes"
    printf '. {\n  kubernetes cluster.local {\n    kubeconfig %s\n  }\n}\n' "$KUBECONFIG" >"$DIR/Corefile"
    service coredns -conf "$DIR/Corefile"
    kubectl create --filename - >/dev/null <<YAML
apiVersion: storage.k8s.io/v1
kind: StorageClass
metadata: {name: local, annotations: {storageclass.kubernetes.io/is-default-class: "true"}}
provisioner: kubernetes.io/no-provisioner
volumeBindingMode: WaitForFirstConsumer
YAML
}

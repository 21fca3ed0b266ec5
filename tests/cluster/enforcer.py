"""Stands in for a network plugin: turns the cluster's egress policies into iptables rules on the node.

It reads the policies' own selectors and ports, so a wrong policy fails a test. Like a real plugin, it lags a little.
"""

import contextlib
import ssl
import threading
from pathlib import Path

import httpx

from tests.support.cluster import NODE_IP


def _selects(selector, found):
    labels = found["metadata"].get("labels", {})
    expressions = selector.get("matchExpressions", [])
    assert all(each["operator"] == "Exists" for each in expressions)
    return selector.get("matchLabels", {}).items() <= labels.items() and all(e["key"] in labels for e in expressions)


def _addresses(pods, namespaces, selector):
    chosen = (pod for pod in pods if pod["metadata"]["namespace"] in namespaces and _selects(selector, pod))
    return [pod["status"]["podIP"] for pod in chosen if "podIP" in pod["status"]]


def _peers(peer, pods, namespaces):
    if "ipBlock" in peer:
        return [peer["ipBlock"]["cidr"]]
    names = [each["metadata"]["name"] for each in namespaces if _selects(peer["namespaceSelector"], each)]
    return _addresses(pods, names, peer["podSelector"])


def _rules(policies, pods, namespaces):
    allowed, confined = [], []
    for policy in policies:
        if "Egress" not in policy["spec"]["policyTypes"]:
            continue
        for source in _addresses(pods, [policy["metadata"]["namespace"]], policy["spec"]["podSelector"]):
            confined.append(f"-A POLICY -s {source} -j DROP")
            allowed += [
                f"-A POLICY -s {source} -d {target} -p tcp --dport {port['port']} -j RETURN"
                for rule in policy["spec"].get("egress", [])
                for peer in rule["to"]
                for target in _peers(peer, pods, namespaces)
                for port in rule["ports"]
            ]
    return allowed + confined


@contextlib.contextmanager
def enforcing(cluster):
    pki = Path(cluster.kubeconfig).with_name("pki")
    trust = ssl.create_default_context(cafile=pki / "ca.crt")
    trust.load_cert_chain(pki / "admin.crt", pki / "admin.key")
    done = threading.Event()

    def load(lines):
        cluster.script(
            "exec", "iptables-restore", "--noflush", input="\n".join(["*mangle", ":POLICY -", *lines, "COMMIT\n"])
        )

    def follow():
        paths, loaded = ("apis/networking.k8s.io/v1/networkpolicies", "api/v1/pods", "api/v1/namespaces"), None
        with httpx.Client(base_url=f"https://{NODE_IP}:6443", verify=trust, trust_env=False, timeout=60) as api:
            while not done.wait(0.5):
                rules = _rules(*(api.get(f"/{path}").json()["items"] for path in paths))
                if rules != loaded:
                    load(loaded := rules)

    # FORWARD comes after a Service's address has become a pod's. INPUT has the node's own DNS and API server.
    hooks = [f"{chain} -m conntrack --ctstate NEW -j POLICY" for chain in ("FORWARD", "INPUT")]
    load([f"-A {hook}" for hook in hooks])
    thread = threading.Thread(target=follow)
    thread.start()
    try:
        yield
    finally:
        done.set()
        thread.join()
        load([f"-D {hook}" for hook in hooks])

"""What the chart renders. These need Helm and no cluster."""

import json
import subprocess
import tomllib

import pytest
import yaml

import sandboxd
from sandboxd.config import Config
from sandboxd.runtimes.kubernetes import objects
from tests.cluster.release import CHART


def helm_template(values):
    argv = ["helm", "template", "sandboxd", CHART, "--namespace", "platform", "--values", "-"]
    return subprocess.run(argv, input=json.dumps(values), capture_output=True, text=True)


def render(**values):
    result = helm_template(values)
    assert result.returncode == 0, result.stderr
    return {found["kind"]: found for found in yaml.safe_load_all(result.stdout) if found}


def config_of(rendered):
    return Config.model_validate(tomllib.loads(rendered["ConfigMap"]["data"]["sandboxd.toml"]))


def test_no_values_give_one_replica_on_a_volume_that_uninstalling_keeps():
    rendered = render()
    spec = rendered["Deployment"]["spec"]
    assert (spec["replicas"], spec["strategy"]["type"]) == (1, "Recreate")
    for kind in ("PersistentVolumeClaim", "Namespace", "NetworkPolicy", "ResourceQuota", "Secret"):
        assert rendered[kind]["metadata"]["annotations"]["helm.sh/resource-policy"] == "keep"
    # The key stays out of the volume's snapshots.
    assert "SANDBOXD_SECRETS_KEY" in {variable["name"] for variable in spec["template"]["spec"]["containers"][0]["env"]}
    config = config_of(rendered)
    assert (config.sandbox.runtime, config.kubernetes.network) == ("kubernetes", "isolated")
    assert config.kubernetes.namespace == rendered["Namespace"]["metadata"]["name"]
    assert rendered["Deployment"]["metadata"]["labels"]["app.kubernetes.io/version"] == sandboxd.__version__


def test_every_option_reaches_the_server_and_its_pods():
    toleration = {"key": "agents", "operator": "Exists", "effect": "NoExecute", "tolerationSeconds": 3_000_000}
    rendered = render(
        replicas=3,
        database={"existingSecret": "db"},
        token={"existingSecret": "admin"},
        keys={name: {"existingSecret": "keys", "key": name} for name in ("anthropic", "github")},
        imagePullSecrets=["registry"],
        storageClass="fast",
        sandbox={"runtimeClass": "gvisor", "podTemplate": {"spec": {"tolerations": [toleration]}}},
        config={"limits": {"running": 32}, "upstreams": {"anthropic": {"base_url": "https://models.example.test"}}},
        extraEnv=[{"name": "OTEL_SERVICE_NAME", "value": "agents"}],
        serviceAccount={"annotations": {"example.test/role": "agents"}},
        ingress={"enabled": True, "host": "agents.example.test", "tlsSecret": "tls"},
        serviceMonitor={"enabled": True},
    )
    assert {"Ingress", "ServiceMonitor", "PodDisruptionBudget"} <= rendered.keys()
    assert not {"Secret", "PersistentVolumeClaim"} & rendered.keys()
    assert rendered["ServiceAccount"]["metadata"]["annotations"] == {"example.test/role": "agents"}
    (server,) = rendered["Deployment"]["spec"]["template"]["spec"]["containers"]
    assert {"SANDBOXD_DATABASE_URL", "SANDBOXD_SECRETS_KEY", "OTEL_SERVICE_NAME"} <= {v["name"] for v in server["env"]}

    config = config_of(rendered)
    assert (config.limits.running, config.server.public_url) == (32, "https://agents.example.test")
    anthropic = config.upstreams["anthropic"]
    assert (anthropic.base_url.host, anthropic.api_key_file.name) == ("models.example.test", "anthropic")
    assert config.github.token_file.name == "github"
    assert objects.claim(config, {})["spec"]["storageClassName"] == "fast"
    pod = objects.sandbox_pod(config, {"name": "a"}, "image", "http://server", [])["spec"]
    assert (pod["runtimeClassName"], pod["imagePullSecrets"]) == ("gvisor", [{"name": "registry"}])
    assert json.dumps(pod["tolerations"], sort_keys=True) == json.dumps([toleration], sort_keys=True)


@pytest.mark.parametrize(
    ("values", "words"),
    [
        ({"replicaCount": 2}, "replicaCount"),
        ({"sandbox": {"imag": "x"}}, "imag"),
        ({"config": {"limit": {"running": 8}}}, "config.limit is unknown"),
        ({"config": {"limits": {"runing": 8}}}, "config.limits.runing is unknown"),
        ({"network": "closed"}, "isolated"),
        ({"replicas": 2}, "needs PostgreSQL"),
        ({"keys": {"anthropic": "sk-pasted"}}, "anthropic"),
        ({"ingress": {"enabled": True}}, "ingress.host"),
        ({"sandbox": {"namespace": "platform"}}, "must not be the release's own"),
    ],
)
def test_wrong_values_are_refused(values, words):
    result = helm_template(values)
    assert result.returncode and words in result.stderr

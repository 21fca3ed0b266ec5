"""Go, Maven and pnpm projects pass their own tests, after one `project add` and with no network for the agent.

Go and Java run in an image that has no Python, git or Node. Their libraries are Debian's, served on loopback.
"""

import base64
import hashlib
import io
import json
import tarfile
import zipfile

import pytest

from sandboxd.scripted import Run, Say, script
from tests.gateway.index import HOST, Index
from tests.support.docker import find_image
from tests.support.model import KEY_ENV, upstreams

pytestmark = pytest.mark.timeout(900)

UUID, UUID_VERSION = "github.com/google/uuid", "v1.3.0"
GO_TEST = """package shop

import (
	"testing"

	"github.com/google/uuid"
)

func TestOrderID(t *testing.T) {
	if len(uuid.NewString()) != 36 {
		t.Fail()
	}
}
"""
POM = """<project>
  <modelVersion>4.0.0</modelVersion>
  <groupId>test.example</groupId><artifactId>shop</artifactId><version>1</version>
  <properties><maven.compiler.source>17</maven.compiler.source><maven.compiler.target>17</maven.compiler.target></properties>
  <dependencies>
    <dependency><groupId>junit</groupId><artifactId>junit</artifactId><version>4.x</version></dependency>
  </dependencies>
  <build><plugins>{plugins}</plugins></build>
</project>
"""
JAVA_TEST = """public class ShopTest {
    @org.junit.Test public void adds() { org.junit.Assert.assertEquals(42, 40 + 2); }
}
"""
FETCH = """public class Fetch {
    public static void main(String[] urls) throws Exception {
        for (String url : urls) new java.net.URL(url).openStream().transferTo(System.out);
    }
}
"""
GRADLE = """repositories {{ maven {{ url "{url}/maven" }} }}
configurations {{ tests }}
dependencies {{ tests "junit:junit:4.x" }}
task fetch {{ doLast {{ println configurations.tests.files*.name }} }}
"""


@pytest.fixture(scope="module")
def image(docker_client):
    return find_image(docker_client, "sandboxd-local/toolchains")


@pytest.fixture(scope="module")
def index(tmp_path_factory):
    with Index(tmp_path_factory.mktemp("index")) as index:
        yield index


@pytest.fixture(scope="module")
def plane(start_module_server, session_model):
    egress = {"hosts": {HOST: "127.0.0.1"}, "allow_private": [HOST]}
    config = {"upstreams": upstreams(session_model), "egress": egress, "sandbox": {"spares": 0}}
    return start_module_server(config, KEY_ENV)


def files_of(docker_client, image, folder):
    """The files under one of the image's folders, with links followed."""
    argv = [
        "tar",
        "-C",
        folder,
        "--dereference",
        "--hard-dereference",
        "--ignore-failed-read",
        "-cf",
        "/files.tar",
        ".",
    ]
    container = docker_client.containers.run(image, argv, network_mode="none", detach=True)
    try:
        container.wait()
        copied = io.BytesIO(b"".join(container.get_archive("/files.tar")[0]))
        with tarfile.open(fileobj=copied) as outer, tarfile.open(fileobj=outer.extractfile("files.tar")) as archive:
            return {each.name[2:]: archive.extractfile(each).read() for each in archive if each.isfile()}
    finally:
        container.remove(force=True)


def run_tests(plane, name, repo, options, provider, command):
    """Add the project, and have a harness run `command`. Returns the thread and the command's output."""
    added = plane.cli("project", "add", repo, "--name", name, *options)
    assert added.returncode == 0, added.stderr
    thread = plane.run(script(Run(command), Say("Done.")), provider=provider, project=name)
    assert thread["status"] == "completed", thread["detail"]
    [ran] = plane.events(thread, "tool.finished")
    assert not ran["is_error"] and not plane.events(thread, "egress.refused"), ran["output"]
    return thread, ran["output"]


def go_sum(files):
    listing = "".join(f"{hashlib.sha256(files[name]).hexdigest()}  {name}\n" for name in sorted(files))
    return f"h1:{base64.b64encode(hashlib.sha256(listing.encode()).digest()).decode()}"


def test_a_go_module(plane, index, image, docker_client):
    source = files_of(docker_client, image, f"/usr/share/gocode/src/{UUID}")
    module = {f"{UUID}@{UUID_VERSION}/{name}": content for name, content in source.items()}
    published = f"go/{UUID}/@v/{UUID_VERSION}"
    index.file(f"{published}.info").write_text(json.dumps({"Version": UUID_VERSION}))
    index.file(f"{published}.mod").write_bytes(source["go.mod"])
    with zipfile.ZipFile(index.file(f"{published}.zip"), "w") as packed:
        for name, content in module.items():
            packed.writestr(name, content)
    sums = {UUID_VERSION: go_sum(module), f"{UUID_VERSION}/go.mod": go_sum({"go.mod": source["go.mod"]})}
    files = {
        "go.mod": f"module example.test/shop\n\ngo 1.19\n\nrequire {UUID} {UUID_VERSION}\n",
        "go.sum": "".join(f"{UUID} {version} {digest}\n" for version, digest in sums.items()),
        "shop_test.go": GO_TEST,
    }
    options = ["--image", image, "--setup", "go mod download", "--env", f"GOPROXY={index.urls['http']}/go"]
    _, output = run_tests(plane, "go", index.repository("go.git", files), options, "claude", "go test -vet=off ./...")
    assert output.split()[:2] == ["ok", "example.test/shop"]


def test_a_maven_project_and_every_jvm_through_the_proxy(plane, index, image, docker_client):
    published = files_of(docker_client, image, "/usr/share/maven-repo")
    for name, content in published.items():
        index.file(f"maven/{name}").write_bytes(content)
    plugins = ""
    for plugin in (f"maven-{name}-plugin" for name in ("resources", "compiler", "surefire")):
        versions = (name.split("/")[-2] for name in published if f"/{plugin}/" in name and name.endswith(".jar"))
        newest = max(versions, key=lambda version: [int(part) for part in version.split(".")])
        plugins += f"<plugin><artifactId>{plugin}</artifactId><version>{newest}</version></plugin>"
    mirror = f"<mirror><id>ours</id><mirrorOf>*</mirrorOf><url>{index.urls['http']}/maven</url></mirror>"
    files = {
        "pom.xml": POM.format(plugins=plugins),
        ".mvn/maven.config": "--settings=.mvn/settings.xml\n",
        ".mvn/settings.xml": f"<settings><mirrors>{mirror}</mirrors></settings>",
        ".gitignore": "target\n",
        "src/test/java/ShopTest.java": JAVA_TEST,
        "ca.pem": index.ca,
        "Fetch.java": FETCH,
        "build.gradle": GRADLE.format(url=index.urls["https"]),
    }
    quick = "JAVA_TOOL_OPTIONS=-XX:TieredStopAtLevel=1"  # A project's own options must not displace the proxy's.
    options = ["--image", image, "--setup", "mvn -B -q test", "--env", quick]
    thread, output = run_tests(plane, "maven", index.repository("maven.git", files), options, "pi", "mvn -B test")
    assert "Tests run: 1, Failures: 0" in output and "BUILD SUCCESS" in output

    def shell(command):
        return plane.run(f"{command} 2>&1", sandbox_id=thread["sandbox_id"])["text"]

    hello = [f"{url}/hello.txt" for url in index.urls.values()]
    assert "response code: 403" in shell(f"java Fetch.java {hello[0]}")
    assert plane.cli("project", "set", "maven", "--allow", HOST).returncode == 0
    said = shell(f"""
        keytool -importcert -noprompt -file ca.pem -keystore /tmp/trust -storetype JKS -storepass secret
        JAVA_TOOL_OPTIONS="$JAVA_TOOL_OPTIONS -Djavax.net.ssl.trustStore=/tmp/trust"
        java Fetch.java {" ".join(hello)} && gradle --no-daemon -q fetch""")
    assert "42\n42\n" in said and "junit-4.x.jar" in said, said


def test_a_pnpm_workspace(plane, index):
    registry = f"{index.urls['http']}/npm-http"
    library = {"name": "prices", "version": "1.0.0", "dependencies": {"answer": "1.0.0"}}
    app = {"name": "shop", "dependencies": {"prices": "workspace:*"}, "scripts": {"test": "node test.js"}}
    files = {
        "package.json": json.dumps({"private": True, "packageManager": f"pnpm@{index.pnpm}"}),
        "pnpm-workspace.yaml": "packages: ['packages/*']\n",
        ".npmrc": f"registry={registry}\nupdate-notifier=false\n",
        ".gitignore": "node_modules\n",
        "packages/prices/package.json": json.dumps(library),
        "packages/prices/index.js": "module.exports = require('answer') * 2\n",
        "packages/shop/package.json": json.dumps(app),
        "packages/shop/test.js": "require('assert').equal(require('prices'), 84); console.log('prices add up')\n",
    }
    options = ["--setup", "pnpm install", "--env", f"COREPACK_NPM_REGISTRY={registry}"]
    options += ["--env", "COREPACK_INTEGRITY_KEYS=0"]
    _, output = run_tests(plane, "pnpm", index.repository("pnpm.git", files), options, "codex", "pnpm -r test")
    assert "prices add up" in output

"""Real tools in real sandboxes, against an index that the test serves. They are told its URL and CA, and no proxy."""

import json

import pytest

from tests.gateway.index import HOST, Index

TOOLS = {
    "curl": "curl -fsS $URL/hello.txt",
    "git": "git clone -q $URL/library.git && cat library/answer.txt",
    "fetch": "node -e 'fetch(process.argv[1]).then(reply => reply.text()).then(console.log)' $URL/hello.txt",
    "pip": "pip install -q --no-cache-dir -t . -i $URL/simple --trusted-host $UNSAFE answer && $PYTHON",
    "uv": "uv pip install -q --no-cache --target . --default-index $URL/simple answer && $PYTHON",
    "npm": "npm install -s --no-audit --cache cache --registry $REGISTRY answer && node -p 'require(\"answer\")'",
    "corepack and pnpm": (
        "COREPACK_HOME=$PWD/corepack COREPACK_NPM_REGISTRY=$REGISTRY COREPACK_INTEGRITY_KEYS=0 corepack pnpm@$PNPM add "
        "-s --store-dir store --config.update-notifier=false --registry $REGISTRY answer "
        "&& node -p 'require(\"answer\")'"
    ),
}


@pytest.fixture(scope="module")
def index(tmp_path_factory):
    with Index(tmp_path_factory.mktemp("index")) as index:
        yield index


@pytest.fixture(scope="module")
def server(start_module_server):
    names = {HOST: "127.0.0.1", "inner.example.test": "127.0.0.1"}
    return start_module_server({"egress": {"hosts": names, "allow_private": [HOST]}})


@pytest.fixture(scope="module")
def thread(server, index):
    repo = index.repository("tools.git", {"ca.pem": index.ca})
    setup = f"pip install -q --cert ca.pem -i {index.urls['https']}/simple uv"
    server.post("/projects", name="tools", repo=repo, setup=setup, egress=["*.example.test"])
    thread = server.run("uv --version", project="tools")
    assert thread["status"] == "completed", thread
    return thread


def shell(server, thread, command):
    server.tell(thread, command)
    return server.output(server.wait(thread))["text"].strip()


@pytest.mark.parametrize("scheme", ["https", "http"])
@pytest.mark.parametrize("tool", TOOLS)
def test_a_tool_works_through_the_proxy(server, index, thread, tool, scheme):
    url = index.urls[scheme]
    trust = ("SSL_CERT_FILE", "CURL_CA_BUNDLE", "GIT_SSL_CAINFO", "PIP_CERT", "NODE_EXTRA_CA_CERTS")
    command = f"""
        export {" ".join(f"{name}=/workspace/ca.pem" for name in trust)}
        URL={url} REGISTRY={url}/npm-{scheme} PNPM={index.pnpm} UNSAFE={index.urls["http"].removeprefix("http://")}
        PYTHON='python3 -c print(__import__("answer").VALUE)'
        cd "$(mktemp -d)" && echo '{{}}' > package.json && {TOOLS[tool]}
    """
    output = shell(server, thread, command)
    assert output.splitlines()[-1] == "42", output


def test_a_private_host_that_is_not_listed_is_refused_though_the_project_allows_it(server, index, thread):
    url = index.urls["http"].replace(HOST, "inner.example.test")
    assert "allow_private" in shell(server, thread, f"curl -sS {url}/hello.txt")
    assert server.events(thread, "egress.refused")[-1]["host"] == "inner.example.test"


@pytest.mark.parametrize("manager", ["npm", "pip"])
def test_set_up_installs_and_the_agent_reaches_nothing_until_it_is_allowed(server, index, manager):
    url = index.urls["https"]
    package = {"name": "shop", "dependencies": {"answer": "1.0.0"}, "scripts": {"test": "node --test"}}
    locked = {"version": "1.0.0", "resolved": f"{url}/answer-1.0.0.tgz", "integrity": index.answer}
    files = {
        "ca.pem": index.ca,
        "package.json": json.dumps(package),
        "package-lock.json": json.dumps(
            {"lockfileVersion": 3, "packages": {"": package, "node_modules/answer": locked}}
        ),
        ".npmrc": f"registry={url}/npm-https\ncafile=ca.pem\naudit=false\n",
        "test.js": "require('assert').equal(require('answer'), 42)",
        "requirements.txt": f"--index-url {url}/simple\nanswer==1.0\n",
        "test_shop.py": "import answer\nassert answer.VALUE == 42\n",
    }
    setup, tests = {
        "npm": ("npm ci", "npm test"),
        "pip": ("pip install --cert ca.pem -r requirements.txt", "python3 test_shop.py"),
    }[manager]
    server.post("/projects", name=manager, repo=index.repository(f"{manager}.git", files), setup=setup)
    thread = server.run(tests, project=manager)
    assert thread["status"] == "completed", thread

    fetch = f"curl -sS --cacert ca.pem {url}/hello.txt"
    assert "403" in shell(server, thread, fetch)
    as_setup = f'curl -sS --cacert ca.pem --proxy "$(echo $HTTPS_PROXY | sed s/thread:/setup:/)" {url}/hello.txt'
    assert "403" in shell(server, thread, as_setup)
    refusal = server.events(thread, "egress.refused")[0]
    command = f"sandboxd project set {manager} --allow {HOST}"
    assert refusal["host"] == HOST and refusal["message"].endswith(command)
    assert server.cli(*command.split()[1:]).returncode == 0
    assert shell(server, thread, fetch) == "42"

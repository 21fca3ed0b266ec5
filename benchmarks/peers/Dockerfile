# Every peer, on top of the default sandbox image, so that all sides have the same tools and harnesses.
ARG BASE_IMAGE=debian:bookworm-slim
ARG NODE_IMAGE=node:22.22.3-bookworm-slim
ARG PYTHON_IMAGE=python:3.12-slim-bookworm

FROM ${NODE_IMAGE} AS node
FROM ${PYTHON_IMAGE} AS python

# This stage is thrown away, and the build machine's package settings with it.
FROM ${BASE_IMAGE} AS fetch
COPY --from=node /usr/local /opt/harnesses/node
COPY --from=python /usr/local /opt/peers/python
ENV PATH=/opt/peers/python/bin:/opt/harnesses/node/bin:$PATH
COPY with-settings /build/
COPY settings /build/settings
# uv reads neither pip's settings nor its certificates. Bytecode is compiled now, so that no start pays for it.
RUN printf '%s\n' 'set -e; folder=/opt/peers/$1; shift' \
        'index=$(python3.12 -m pip config get global.index-url 2>/dev/null) && export UV_DEFAULT_INDEX=$index' \
        '[ -z "${PIP_CERT:-}" ] || export SSL_CERT_FILE=$PIP_CERT' \
        'uv venv -q --python /opt/peers/python/bin/python3.12 $folder' \
        'uv pip install -q --no-cache --compile-bytecode --python $folder/bin/python "$@"' >/build/venv \
    && sh /build/with-settings sh -ec 'apt-get update -q; apt-get install -qy ca-certificates libsqlite3-0 libffi8' \
    && sh /build/with-settings python3.12 -m pip install -q uv==0.14.0 \
    && (python3.12 -m compileall -q /opt/peers/python/lib/python3.12 >/dev/null || true)
RUN sh /build/with-settings sh -ec ' \
        cd /build; tar -xzf "$(npm pack --silent "@sandbox-agent/cli-linux-$(node -p process.arch)@0.4.2")"; \
        install package/bin/sandbox-agent /opt/peers/; \
        apt-get clean; apt-get install -qy --no-install-recommends --download-only tmux; \
        for package in /var/cache/apt/archives/*.deb; do dpkg -x "$package" /out; done'
RUN sh /build/with-settings sh /build/venv swe-rex swe-rex==1.4.0 aiohttp==3.14.5
RUN sh /build/with-settings sh /build/venv omnigent omnigent==0.19.1
RUN sh /build/with-settings sh /build/venv openhands openhands-agent-server==1.58.2 openhands-sdk==1.58.2 openhands-tools==1.58.2
RUN sh /build/with-settings sh /build/venv driver aiohttp==3.14.5 psutil==7.2.2
# The wheels that the test project's set-up installs, from an index on loopback.
RUN sh /build/with-settings python3.12 -m pip download -q --python-version 3.11 --only-binary :all: --dest /opt/peers/wheels \
        pytest==9.2.0 httpx==0.29.0 pydantic==2.14.4 rich==15.0.0 sqlalchemy==2.1.10

FROM sandboxd:latest
COPY --from=fetch /out/usr /usr
COPY --from=fetch /opt/peers /opt/peers

# Sandbox images. Targets: base (tools only), claude, codex, pi, default (all three), opencode (default plus an ACP
# agent) and browser (default plus Chromium). `sandboxd images build` builds them. They use no BuildKit feature, so the
# classic builder works too.
#
# Packages are fetched in stages that are thrown away, so nothing in settings/ reaches a finished image or its history.

# Debian 12 or later, or an image made from it.
ARG BASE_IMAGE=debian:bookworm-slim
# Any image with Node 22 in /usr/local.
ARG NODE_IMAGE=node:22.22.3-bookworm-slim

FROM ${NODE_IMAGE} AS node

FROM ${BASE_IMAGE} AS system
USER root
COPY with-settings /build/
COPY settings /build/settings
RUN sh /build/with-settings sh -ec ' \
        apt-get update -q; \
        apt-get install -qy --no-install-recommends \
            build-essential ca-certificates curl fd-find file git git-lfs jq less nano openssh-client patch pkg-config \
            procps python-is-python3 python3 python3-dev python3-pip python3-venv ripgrep unzip xz-utils zip' \
    && sh /build/with-settings pip install --quiet --no-cache-dir --break-system-packages uv==0.14.0 \
    && ln -s /usr/bin/fdfind /usr/local/bin/fd \
    && python3 -m compileall -q "$(python3 -c 'import sysconfig; print(sysconfig.get_path("stdlib"))')" \
    && rm -rf /build /var/lib/apt/lists/* /var/cache/apt/*.bin /var/cache/apt/archives/*.deb

FROM ${BASE_IMAGE} AS base
USER root
COPY --from=system / /
COPY --from=node /usr/local /opt/harnesses/node
# A sandbox has one volume, at /sandbox, and a read-only root.
RUN mkdir /opt/harnesses/bin \
    && for tool in node npm npx corepack; do \
        ln -s ../node/bin/$tool /opt/harnesses/bin/ && ln -sf /opt/harnesses/bin/$tool /usr/local/bin/; done \
    && corepack enable --install-directory /usr/local/bin \
    && (getent passwd 1000 || useradd --uid 1000 --user-group --home-dir /sandbox --shell /bin/bash agent) \
    && install -d -o 1000 -g 1000 /sandbox /sandbox/workspace \
    && install -d -o 1000 -g 1000 -m 1777 /sandbox/tmp \
    && rm -rf /tmp /var/tmp \
    && ln -s /sandbox/tmp /tmp && ln -s /sandbox/tmp /var/tmp && ln -s /sandbox/workspace /workspace
# A plain `pip install` or `npm install -g` lands on the volume, where every thread of the sandbox finds it.
ENV LANG=C.UTF-8 \
    PATH=${PATH}:/sandbox/local/bin \
    PYTHONUSERBASE=/sandbox/local \
    PIP_BREAK_SYSTEM_PACKAGES=1 \
    PIP_DISABLE_PIP_VERSION_CHECK=1 \
    NPM_CONFIG_PREFIX=/sandbox/local \
    NPM_CONFIG_UPDATE_NOTIFIER=false \
    COREPACK_HOME=/sandbox/local/corepack
USER 1000:1000
WORKDIR /sandbox/workspace
CMD ["bash"]

FROM base AS fetch
USER root
COPY with-settings install-harness /build/
COPY settings /build/settings

FROM fetch AS fetch-claude
ARG CLAUDE_VERSION=2.1.358
RUN sh /build/with-settings sh /build/install-harness claude "$CLAUDE_VERSION"

FROM base AS claude
COPY --from=fetch-claude /out /

FROM fetch AS fetch-codex
ARG CODEX_VERSION=0.177.4
RUN sh /build/with-settings sh /build/install-harness codex "$CODEX_VERSION"

FROM fetch AS fetch-pi
ARG PI_VERSION=1.11.0
RUN sh /build/with-settings sh /build/install-harness pi "$PI_VERSION"

FROM claude AS default
COPY --from=fetch-codex /out /
COPY --from=fetch-pi /out /

# The classic builder runs every stage above its target, so what `default` does not need comes after it.
FROM base AS codex
COPY --from=fetch-codex /out /

FROM base AS pi
COPY --from=fetch-pi /out /

FROM fetch AS fetch-opencode
ARG OPENCODE_VERSION=1.19.5
RUN sh /build/with-settings sh /build/install-harness opencode "$OPENCODE_VERSION"

FROM default AS opencode
COPY --from=fetch-opencode /out /

FROM fetch AS fetch-browser
ARG PLAYWRIGHT_MCP_VERSION=0.0.88
# Only what these commands add or change goes to /out.
RUN touch /build/began && sh /build/with-settings sh -ec ' \
        apt-get update -q; \
        apt-get install -qy --no-install-recommends chromium fonts-liberation fonts-noto-color-emoji; \
        npm install --prefix /opt/browser --ignore-scripts --no-audit --no-fund \
            "@playwright/mcp@$PLAYWRIGHT_MCP_VERSION"' \
    && rm -rf /var/lib/apt/lists/* /var/cache/apt /var/log/apt && mkdir /out \
    && find /etc/ /usr /var /opt/browser -xdev -cnewer /build/began -print0 \
        | grep -zvE '^/etc/(hosts|hostname|resolv.conf)$' | tar -c --null --no-recursion -T - | tar -x -C /out
COPY browser-mcp /out/usr/local/bin/sandboxd-browser-mcp
RUN chmod 755 /out/usr/local/bin/sandboxd-browser-mcp

FROM default AS browser
COPY --from=fetch-browser /out /

# What a plain `docker build` makes.
FROM default

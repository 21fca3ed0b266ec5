# The control plane. `sandboxd images build server` adds the installed package and its requirements to the context.

ARG BASE_IMAGE=debian:bookworm-slim

FROM ${BASE_IMAGE} AS system
USER root
COPY with-settings /build/
COPY settings /build/settings
RUN sh /build/with-settings sh -ec ' \
        apt-get update -q; \
        apt-get install -qy --no-install-recommends ca-certificates catatonit git git-lfs python3 python3-venv' \
    && python3 -m compileall -q "$(python3 -c 'import sysconfig; print(sysconfig.get_path("stdlib"))')" \
    && rm -rf /build /var/lib/apt/lists/* /var/cache/apt/*.bin /var/cache/apt/archives/*.deb

FROM system AS libraries
COPY with-settings requirements.txt /build/
COPY settings /build/settings
RUN python3 -m venv /opt/venv \
    && sh /build/with-settings /opt/venv/bin/pip install --quiet --no-cache-dir --requirement /build/requirements.txt \
    && echo /opt/sandboxd >"$(/opt/venv/bin/python -c 'import site; print(site.getsitepackages()[0])')/sandboxd.pth" \
    && printf '#!/opt/venv/bin/python\nfrom sandboxd.cli import main\nraise SystemExit(main())\n' >/opt/venv/bin/sandboxd \
    && chmod +x /opt/venv/bin/sandboxd

FROM ${BASE_IMAGE} AS server
USER root
COPY --from=system / /
COPY --from=libraries /opt/venv /opt/venv
RUN (getent passwd 1000 || useradd --uid 1000 --user-group --home-dir /data sandboxd) && install -d -o 1000 -g 1000 /data
COPY sandboxd /opt/sandboxd/sandboxd
RUN python3 -m compileall -q /opt/sandboxd
ENV LANG=C.UTF-8 PATH=/opt/venv/bin:${PATH} SANDBOXD_DATA_DIR=/data
USER 1000:1000
EXPOSE 7420
# git leaves orphans, which need an init to reap them.
ENTRYPOINT ["catatonit", "--", "sandboxd"]
CMD ["serve", "--host", "0.0.0.0"]

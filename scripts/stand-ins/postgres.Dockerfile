# Stands in for PostgreSQL's own image, and takes the same variables.
FROM sandboxd-local/debian
COPY apt.conf /etc/apt/apt.conf.d/99machine
RUN useradd --uid 999 --user-group postgres \
    && install -D /dev/null /etc/postgresql-common/createcluster.d/none.conf \
    && echo 'create_main_cluster = false' >/etc/postgresql-common/createcluster.d/none.conf \
    && apt-get update -q \
    && DEBIAN_FRONTEND=noninteractive apt-get install -qy --no-install-recommends postgresql \
    && ln -s /usr/lib/postgresql/*/bin/* /usr/local/bin/
COPY postgres-entrypoint /
ENV PGDATA=/var/lib/postgresql/data
USER 999:999
STOPSIGNAL SIGINT
ENTRYPOINT ["sh", "/postgres-entrypoint"]
CMD ["postgres"]

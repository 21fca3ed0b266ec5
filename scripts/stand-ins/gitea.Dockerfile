# Stands in for gitea's own image: the program, git and a shell.
FROM sandboxd-local/debian
COPY apt.conf /etc/apt/apt.conf.d/99machine
RUN apt-get update -q && apt-get install -qy --no-install-recommends git && useradd --uid 1000 --create-home git
COPY conda/bin/gitea /usr/local/bin/
USER 1000:1000

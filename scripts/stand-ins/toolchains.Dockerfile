# Stands in for the official golang, maven and gradle images: their tools and variables, and no Python, git or Node.
# The libraries are for the tests to serve as a Go module proxy and a Maven repository.
ARG BASE_IMAGE=sandboxd-local/debian
FROM ${BASE_IMAGE}
COPY apt.conf /etc/apt/apt.conf.d/99machine
RUN mkdir -p /usr/share/man/man1 \
    && apt-get update -q \
    && DEBIAN_FRONTEND=noninteractive apt-get install -qy --no-install-recommends -o Dpkg::Options::=--force-unsafe-io \
        golang-go golang-github-google-uuid-dev default-jdk-headless maven gradle \
        junit4 libmaven-compiler-plugin-java libmaven-resources-plugin-java libsurefire-java \
    && install -d -m 1777 /go \
    && rm -rf /var/lib/apt/lists/*
ENV GOPATH=/go MAVEN_CONFIG=/root/.m2

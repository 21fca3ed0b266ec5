"""What well-known images get, and what a service's container is in a pod."""

import pytest

from sandboxd.config import Config
from sandboxd.rules.sandboxes.services import Service, port_clash, with_defaults
from sandboxd.runtimes.kubernetes import objects


@pytest.mark.parametrize("image", ["postgres", "postgres:18-alpine", "registry.example.test:5000/postgis@sha256:ab"])
def test_the_name_of_a_postgresql_image_is_enough(image):
    service = with_defaults(Service(image))
    assert service.env == {"POSTGRES_PASSWORD": "postgres", "PGDATA": "/postgres/data"}
    assert (service.ports, service.data, service.ready[0]) == ([5432], ["/postgres"], "pg_isready")
    assert with_defaults(Service(image, {"PGDATA": "/var/lib/postgresql/data"})) == service


def test_a_services_own_settings_win():
    env = {"POSTGRES_HOST_AUTH_METHOD": "trust", "PGPORT": "5433", "PGDATA": "/pg/data"}
    moved = with_defaults(Service("postgres", env))
    assert (moved.env, moved.ports, moved.data) == (env, [5433], ["/pg/data"])
    assert port_clash({"a": Service("postgres"), "b": moved}) is None
    assert with_defaults(Service("redis:8", ports=[7000])) == Service("redis:8", ports=[7000], data=["/data"])
    assert with_defaults(Service("postgres", ready=["pg_isready"])).ports == [5432]
    assert with_defaults(Service("postgres-exporter")) == Service("postgres-exporter")


def test_in_a_pod_a_service_is_confined_and_has_neither_the_credential_nor_the_workspace():
    services = {"no_name": Service("redis"), "db": with_defaults(Service("postgres", env={"A": "$(B)"}, memory=2**28))}
    pod = objects.sandbox_pod(Config(), {"name": "sb"}, "sandboxd", "http://server", [], services=services)
    sandbox, database = pod["spec"]["containers"]
    assert database["securityContext"] == sandbox["securityContext"] | {"readOnlyRootFilesystem": False}
    assert database["resources"]["limits"]["memory"] == str(2**28)
    assert {"name": "A", "value": "$$(B)"} in database["env"] and "SANDBOXD" not in str(database["env"])
    assert [mount["subPath"].split("/")[:2] for mount in database["volumeMounts"]] == [["services", "db"]]
    assert pod["spec"]["hostAliases"] == [{"ip": "127.0.0.1", "hostnames": ["db"]}]

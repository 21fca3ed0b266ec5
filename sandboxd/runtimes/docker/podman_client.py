"""A client that gets Docker's answers from Podman's Docker API."""

from collections.abc import Mapping
from typing import Any

from docker import APIClient
from docker.errors import APIError


def _has_label(labels: Mapping[str, str], wanted: str) -> bool:
    name, equals, value = wanted.partition("=")
    return labels.get(name) == value if equals else name in labels


class PodmanClient(APIClient):
    def volumes(self, filters: Any = None) -> Any:
        """List the volumes that have all the filter's labels. Podman 4.3 lists those that have any one of them."""
        labels = (filters or {}).get("label") or []
        wanted = [labels] if isinstance(labels, str) else labels
        found = super().volumes(filters)["Volumes"] or []
        return {"Volumes": [each for each in found if all(_has_label(each["Labels"] or {}, one) for one in wanted)]}

    def create_container_from_config(self, config: Any, name: Any = None, platform: Any = None) -> Any:
        """Make the mounts' volumes first, since Podman would make them with no label and no option."""
        for mount in config["HostConfig"].get("Mounts") or ():
            if options := mount.get("VolumeOptions"):
                driver = options.get("DriverConfig") or {}
                self.create_volume(mount["Source"], driver.get("Name"), driver.get("Options"), options.get("Labels"))
        config = {**config, "StopTimeout": 0}  # A forced removal would wait that long, where Docker's kills at once.
        try:
            return super().create_container_from_config(config, name, platform)  # type: ignore[no-untyped-call]
        except APIError as error:
            if "is already in use" in str(error.explanation) and error.response is not None:
                error.response.status_code = 409  # Podman answers 500.
            raise

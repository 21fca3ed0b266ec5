"""Builds the one image that holds all the peers."""

import hashlib
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

from sandboxd import images

TAG = "sandboxd-bench-peers"
_HERE = Path(__file__).parent
_LOCAL_PYTHON = "sandboxd-local/python"


def ensure():
    """Build it, unless it is already made from this Dockerfile and the present default image."""
    recipe = (_HERE / "Dockerfile").read_text()
    digest = hashlib.sha256((recipe + _inspect(images.default_tag("default"), ".Id")).encode()).hexdigest()
    if _inspect(TAG, f'index .Config.Labels "{images.SOURCES_LABEL}"') == digest:
        return
    print("Building the peers' image. This takes a few minutes, once.", file=sys.stderr)
    with tempfile.TemporaryDirectory() as context:
        Path(context, "Dockerfile").write_text(recipe)
        shutil.copy(_HERE.parents[1] / "images/with-settings", context)
        Path(context, "settings").mkdir()
        for name, text in images.package_settings().items():
            Path(context, "settings", name).write_text(text)
        options = ["--network=host", "--force-rm", f"--tag={TAG}", f"--label={images.SOURCES_LABEL}={digest}"]
        parents = {name: image for name, image in images.LOCAL_PARENTS.items() if _inspect(image, ".Id")}
        if parents:
            parents["PYTHON_IMAGE"] = _local_python()
        options += [f"--build-arg={name}={image}" for name, image in parents.items()]
        subprocess.run(["docker", "build", *options, context], stdout=sys.stderr, check=True)


def _local_python():
    """Two peers need Python 3.12. Where no image registry answers, conda-forge's build stands in."""
    if _inspect(_LOCAL_PYTHON, ".Id"):
        return _LOCAL_PYTHON
    with tempfile.TemporaryDirectory() as root:
        create = ["micromamba", "create", "--yes", "--quiet", "--override-channels", "--channel=conda-forge"]
        place = [f"--prefix={root}/usr/local", "--relocate-prefix=/opt/peers/python", "--always-copy"]
        subprocess.run([*create, *place, "python=3.12"], check=True)
        subprocess.run(["tar", "-C", root, "-cf", f"{root}/root.tar", "usr"], check=True)
        subprocess.run(["docker", "import", f"{root}/root.tar", _LOCAL_PYTHON], stdout=sys.stderr, check=True)
    return _LOCAL_PYTHON


def _inspect(image, field):
    command = ["docker", "image", "inspect", "--format", f"{{{{{field}}}}}", image]
    return subprocess.run(command, capture_output=True, text=True).stdout.strip()

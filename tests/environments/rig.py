"""A project in a folder, whose set-up leaves a mark that tells one run from another."""

import os

from tests.workspaces.rig import Clone

MARK = "cat /proc/sys/kernel/random/uuid >> ~/runs"


class Project:
    def __init__(self, server, folder, setup, files=None):
        self.server, self.name = server, f"p{os.urandom(4).hex()}"
        self.repo = Clone(folder / self.name, folder)
        self.repo.path.mkdir()
        self.repo.sh("git init -qb main")
        self.commit({"README": "one\n", ".gitignore": "installed\n", **(files or {})})
        server.post("/projects", name=self.name, repo=str(self.repo.path), setup=setup)

    def commit(self, files):
        for name, text in files.items():
            (self.repo.path / name).write_text(text)
        self.repo.sh("git add -A; git -c user.name=A -c user.email=a@example.test commit -qm Change")

    def run(self, script, **body):
        thread = self.server.run(f"set -e\n{script}", project=self.name, **body)
        assert thread["status"] == "completed", thread
        return thread

    def environment(self):
        return self.server.get(f"/projects/{self.name}/environment")


def frozen(server):
    """The ids of the environments that have a volume."""
    own = [volume for volume in server.volumes() if "sandboxd.sandbox" not in volume.attrs["Labels"]]
    return {volume.name.rpartition(".")[2] for volume in own if ".en-" in volume.name}

"""The server process."""

from pathlib import Path


def serve(config_path: Path | None, data_dir: Path | None, port: int | None, host: str | None) -> None:
    import uvloop

    from sandboxd.server.process import run

    uvloop.run(run(config_path, data_dir, port, host))

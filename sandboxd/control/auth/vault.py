"""Where encrypted values are stored, and the folder that may hold their key."""

from dataclasses import dataclass
from pathlib import Path

from sandboxd.store.base import Store


@dataclass(frozen=True)
class Vault:
    store: Store
    data_dir: Path

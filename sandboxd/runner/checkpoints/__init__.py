"""The runner's side of checkpoints: taking them, holding them until the server has them, and rewinding."""

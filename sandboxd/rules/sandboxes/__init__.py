"""The rules of sandboxes: their states, the room that they share, and the replicas that keep them."""

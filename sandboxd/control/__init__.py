"""What happens, and when: applies `rules` to the store, the runtimes and the gateway."""

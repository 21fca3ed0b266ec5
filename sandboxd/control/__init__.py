"""What happens, and when: the rules of `model`, applied to the store, the runtimes and the gateway."""

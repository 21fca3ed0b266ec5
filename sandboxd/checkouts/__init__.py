"""Git in someone's checkout, as the SDK, the runner and the server all use it. Standard library only."""

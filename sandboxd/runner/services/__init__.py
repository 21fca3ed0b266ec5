"""The start command, and what the runner can see of the services beside it."""

"""What runs in and beside a sandbox apart from its threads: the project's services and its start command."""

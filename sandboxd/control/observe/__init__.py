"""What operators watch: traces, webhooks and health checks."""

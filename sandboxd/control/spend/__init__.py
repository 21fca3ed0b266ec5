"""Model calls' cost, and the quotas on money, sandboxes and storage."""

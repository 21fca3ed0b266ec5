"""The two databases behind the store's one interface."""

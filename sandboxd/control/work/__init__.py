"""The code in a sandbox: whose it is, and how it is saved, shown and published."""

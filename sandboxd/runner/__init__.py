"""What runs inside a sandbox: processes, the event spool and tunnels. Standard library only."""

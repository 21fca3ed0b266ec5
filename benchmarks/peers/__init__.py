"""What sandboxd is measured against."""

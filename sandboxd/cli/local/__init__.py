"""What commands do on a person's own machine."""

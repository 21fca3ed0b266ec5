"""The wire between the control plane and a runner. Both ends use it, so it needs only the standard library."""

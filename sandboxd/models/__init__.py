"""The catalogue of providers, upstreams, models and prices."""

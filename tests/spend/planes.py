"""A control plane with only what reserving and charging use."""

from dataclasses import MISSING, fields

from sandboxd.control.plane import Plane
from sandboxd.gateway.base import ModelCall


def bare_plane(config, replica, store=None):
    required = (each.name for each in fields(Plane) if each.init and each.default is each.default_factory is MISSING)
    return Plane(**dict.fromkeys(required) | {"config": config, "store": store, "replica": replica})


def costing(usd):
    return ModelCall("anthropic", "anthropic", "model", cost_usd=usd)

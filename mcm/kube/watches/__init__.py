"""Caches that watches keep current, and the consistent reads that draw on them."""

from mcm.kube.watches.cache import View
from mcm.kube.watches.informers import ALL_NAMESPACES, Watches

__all__ = ["ALL_NAMESPACES", "View", "Watches"]

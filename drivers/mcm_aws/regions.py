"""Checks a region's name, which becomes part of the host name that signed requests go to."""

import re

from mcm.driver import ConfigurationError


def check_region(value: object, source: str) -> str:
    """Return the region, or raise an error that names the field or flag that it came from."""
    if isinstance(value, str) and re.fullmatch(r"[a-z]{2,8}(-[a-z]{1,16}){1,3}-[0-9]{1,2}", value):
        return value
    problem = f"{value!r:.60} is not an AWS region" if value else "is missing"
    raise ConfigurationError(f"{source} {problem}; set it to one such as eu-west-1")

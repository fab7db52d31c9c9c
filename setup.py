"""Finds the packages, which live under two roots. Everything else is in setup.cfg."""

from setuptools import find_packages, setup

setup(packages=[*find_packages(include=["mcm", "mcm.*"]), *find_packages("drivers", include=["mcm_*"])])

"""Keeps pods off a Node until it meets its NodeReadinessRules."""

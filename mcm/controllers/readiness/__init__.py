"""Taints a Node until it meets its NodeReadinessRules."""

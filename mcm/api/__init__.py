"""The kinds that mcm stores, with their CRDs and migrations."""

"""Machine APIs: their objects in, clusters of model records out."""

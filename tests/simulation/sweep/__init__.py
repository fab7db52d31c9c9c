"""The sweep in a world of its own: one dead cluster, its neighbour, a witness and a person."""

"""Double a vector."""

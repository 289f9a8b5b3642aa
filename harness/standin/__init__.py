"""aiter's MXFP4 interface, for machines where aiter cannot be installed."""

"""The operations of the connections feature."""

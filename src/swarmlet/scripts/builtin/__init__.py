"""The global scripts that are bundled with the product."""

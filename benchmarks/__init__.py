"""Benchmarks that call a real server over the network."""

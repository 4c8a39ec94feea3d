"""Registered git repositories, and the server's mirror of each."""

"""Outbound access for scripts: the egress, credential bindings, OAuth and typed API clients."""

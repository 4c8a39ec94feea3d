"""Credential bindings, which define the hosts that each secret may be sent to."""

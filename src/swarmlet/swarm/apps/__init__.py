"""Apps: small typed tables that are shared by the swarm, with named queries."""

"""Sample data and scripts for `swarmlet demo`."""

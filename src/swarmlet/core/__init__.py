"""The foundation of all features: operations, dispatch, identity, errors and settings."""

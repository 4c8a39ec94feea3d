"""Scripts: the catalog, the runner, the type checker and the run history."""

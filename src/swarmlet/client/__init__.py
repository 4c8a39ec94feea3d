"""Calls to the REST API. `requests` is shared by `swarmlet.Client`, the command line and the worker."""

"""The worker, which runs a coding agent on tasks. It communicates with the server only over HTTP."""

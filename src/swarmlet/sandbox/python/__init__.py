"""The sandbox for Python: CPython, in one confined process for each run.

`fork_server_main` and `runtime` execute in the sandbox. The other modules are the server's side.
"""

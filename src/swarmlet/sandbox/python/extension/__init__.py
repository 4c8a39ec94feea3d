"""The guest side of a Python extension, in a confined process. `extension_process.py` is the server side."""

"""The code that runs in a confined process, beside the script. The server never imports it.

It is a convenience, not a boundary: a script can replace any of it, and the kernel and the server enforce the rules.
"""

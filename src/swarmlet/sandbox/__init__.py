"""Runs untrusted TypeScript and Python in confined subprocesses."""

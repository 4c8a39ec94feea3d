"""`db_query` on PostgreSQL.

Expressions with identical semantics on both databases are translated. SQLite evaluates the rest, on an in-memory copy
of the rows that the translated part selects. Redaction also runs on the copy, so PostgreSQL never receives a secret.
"""

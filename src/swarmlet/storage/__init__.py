"""Database engines, transactions and migrations. Each feature defines its own tables and queries."""

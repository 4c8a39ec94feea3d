"""`db_query`: runs a caller's SQL against views that enforce the caller's permissions."""

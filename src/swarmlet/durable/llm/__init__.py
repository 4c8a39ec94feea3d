"""Language model clients, built on the providers' own libraries."""

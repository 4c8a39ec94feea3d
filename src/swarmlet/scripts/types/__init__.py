"""The type declarations for scripts, and the type check of a script against them."""

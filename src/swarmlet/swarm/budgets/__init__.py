"""Daily budgets, the spend that counts toward them, and the prices of models."""

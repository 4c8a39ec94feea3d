"""Search for memories, scripts and skills: stemmed terms, combined with embeddings when a model is available."""

"""Skills: Markdown instructions that workers pass to their coding agent."""

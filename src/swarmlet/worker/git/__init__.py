"""A worker's part in changing a repository: its cache, a worktree for each task, checkpoints and merge checks."""

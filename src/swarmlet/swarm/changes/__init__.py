"""The branch of each task: checkpoints, the diff, reviews and the merge queue."""

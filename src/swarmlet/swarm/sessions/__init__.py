"""Harness sessions: heartbeats, transcripts, costs and the recovery of stalled tasks."""

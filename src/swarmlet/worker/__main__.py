"""The worker process that `swarmlet up` starts. It reads its assignment from stdin, and stops when stdin closes."""

import sys

from swarmlet.worker.main_loop import run_worker
from swarmlet.worker.models import Assignment, WorkerError
from swarmlet.worker.workspace import Workspace

assignment = Assignment.model_validate_json(sys.stdin.buffer.readline())
try:
    run_worker(assignment, Workspace(assignment.directory), control_fd=sys.stdin.fileno())
except WorkerError as error:
    sys.exit(f"{assignment.agent_id}: {error}")

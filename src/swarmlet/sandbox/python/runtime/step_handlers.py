"""Decides whether a durable script could handle a failed step.

A step's failure is raised where the step is awaited. If no `await` of the script can handle an exception, the run is
certain to fail, and need not first wait days for its other steps.
"""

import ast

_SUSPENSION_NODES = (ast.Await, ast.AsyncFor, ast.AsyncWith)
_GUARD_NODES = (ast.Try, ast.TryStar, ast.With)
_CAPTURING_FUNCTIONS = {
    "wait",
    "as_completed",
    "done",
    "result",
    "exception",
    "add_done_callback",
    "run",
    "run_until_complete",
    "exec",
}
"""With these, a script can obtain a task's exception outside a `try` block that awaits."""


def can_catch_step_failure(tree: ast.Module) -> bool:
    """Return False only if an exception from any `await` in `tree` would end the script."""
    return any(map(_handles_awaited_exception, ast.walk(tree)))


def _handles_awaited_exception(node: ast.AST) -> bool:
    match node:
        case ast.AsyncWith() | ast.keyword(arg="return_exceptions"):
            return True
        case ast.Call(func=ast.Name(id=name) | ast.Attribute(attr=name)) | ast.alias(name=name):
            return name in _CAPTURING_FUNCTIONS
    return isinstance(node, _GUARD_NODES) and any(isinstance(child, _SUSPENSION_NODES) for child in ast.walk(node))

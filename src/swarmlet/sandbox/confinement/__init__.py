"""Kernel confinement for processes that handle untrusted input: seccomp and Landlock on Linux, Seatbelt on macOS.

To confine a forked process, compile the policy once in the parent and apply it in each child:

    confinement = compile_policy(Policy(read_paths=get_interpreter_paths()))
    parent_pid = os.getpid()
    if os.fork() == 0:
        confinement.apply(parent_pid)

To confine a program, start `confinement.wrap_command(command)`.

A `Policy` is for one process that only computes, and a `ProgramPolicy` for a program that writes files, starts
processes and uses the network. `self_test` reports whether each works on this host.
"""

from swarmlet.sandbox.confinement.compiler import compile_policy
from swarmlet.sandbox.confinement.launcher import set_parent_death_signal
from swarmlet.sandbox.confinement.policy import (
    Confinement,
    ConfinementError,
    Policy,
    ProgramPolicy,
    get_interpreter_paths,
    get_shared_library_paths,
)

__all__ = [
    "Confinement",
    "ConfinementError",
    "Policy",
    "ProgramPolicy",
    "compile_policy",
    "get_interpreter_paths",
    "get_shared_library_paths",
    "set_parent_death_signal",
]

"""Selects the confinement mechanism of this operating system."""

import sys

from swarmlet.sandbox.confinement.policy import Confinement, ConfinementError, Policy, ProgramPolicy


def compile_policy(policy: Policy | ProgramPolicy) -> Confinement:
    """Do the expensive work once. Raises ConfinementError if the host lacks a required feature."""
    if sys.platform == "linux":
        from swarmlet.sandbox.confinement.linux import LinuxConfinement, LinuxProgramConfinement

        return LinuxConfinement(policy) if isinstance(policy, Policy) else LinuxProgramConfinement(policy)
    elif sys.platform == "darwin":  # noqa: RET505 - mypy skips only the branches of an if statement
        from swarmlet.sandbox.confinement.macos import SeatbeltConfinement

        return SeatbeltConfinement(policy)
    else:
        raise ConfinementError(f"Confinement requires Linux or macOS, and the platform is {sys.platform}.")

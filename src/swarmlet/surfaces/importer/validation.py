"""Finds the resources that `swarmlet apply` rejects, with dry runs on a temporary server."""

import secrets
from contextlib import suppress

from swarmlet.client.requests import RefusedError
from swarmlet.client.throwaway_server import ThrowawayServer
from swarmlet.surfaces.importer.models import Inventory


def mark_rejected_resources(inventory: Inventory) -> None:
    """Add each problem to its resource, and repeat without those, since others may refer to them."""
    with ThrowawayServer(log_level="error") as server:
        for agent in inventory.agents:
            with suppress(RefusedError):  # A resource that names this agent is then reported.
                server.operator.register_agent(**agent)
        for key in inventory.secrets:
            with suppress(RefusedError):
                server.operator.set_config(scope="global", key=key, value=secrets.token_hex(16), isSecret=True)
        while True:
            rendered = [(resource, resource.render_files()) for resource in inventory.list_valid_resources()]
            try:
                files = {path: text for _, resource_files in rendered for path, text in resource_files.items()}
                server.operator.apply_resources(files=files, dryRun=True)
                return
            except RefusedError as error:
                resources_by_path = {
                    path: resource for resource, files in rendered for path in (*files, f"{resource.stem}.yaml")
                }
                problems = [
                    problem for problem in error.body.get("problems", ()) if problem["file"] in resources_by_path
                ]
                if not problems:
                    raise
                for problem in problems:
                    location = problem["file"].rpartition("/")[2] + (
                        f":{line}" if (line := problem.get("line")) else ""
                    )
                    resources_by_path[problem["file"]].problems.append(f"{location}: {problem['message']}")

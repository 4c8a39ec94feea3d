import json

from swarmlet.apply.layout import render_files
from tests.harness import create_unique_name

SCRIPT = "export default async function () {\n  return 1;\n}\n"
BROKEN_SCRIPT = "export default async function () {\n  const count: number = 'one';\n  return count;\n}\n"
HOOKS = """import { block, type SwarmExtension } from "swarm-extension";
const extension: SwarmExtension = (api) => {
  api.on("pre.task.create", (event) => (event.description.includes("WORD") ? block("no WORD") : undefined));
};
export default extension;
"""


def build_skill(name, body="Steps."):
    return f"---\nname: {name}\ndescription: A guide.\n---\n{body}\n"


def build_manifest(name, **assets):
    return {"name": name, "description": "A bundle.", "version": "1.0.0", "runtime": "api", "assets": assets}


def build_script_workflow(script_name, **fields):
    node = {"id": "step", "type": "swarm-script", "config": {"scriptName": script_name}}
    return {"definition": {"nodes": [node]}, **fields}


def get_resource(client, path):
    """Returns the body, or None for status 404."""
    response = client.request("GET", f"/api/{path}")
    assert response.status_code in (200, 404), response.text
    return response.json() if response.is_success else None


class Directory:
    """The documents of a directory with a unique `name`. Attributes such as `scripts` are dicts by resource name."""

    def __init__(self, client):
        self.client, self.name, self.documents, self.extra_files = client, create_unique_name("dir"), {}, {}

    def __getattr__(self, kind):
        return self.documents.setdefault(kind, {})

    def render_files(self):
        return render_files(self.documents) | {"swarm.yaml": json.dumps({"name": self.name})} | self.extra_files

    def send_apply(self, **options):
        return self.client.request("POST", "/api/apply", {"files": self.render_files(), **options})

    def apply_changes(self, **options):
        """Returns the action of each change, by `kind/name`."""
        response = self.send_apply(**options)
        assert response.is_success, response.text
        return {f"{change['kind']}/{change['name']}": change["action"] for change in response.json()["changes"]}

    def list_problems(self, code="invalid_resources", **options):
        body = self.send_apply(**options).json()
        assert body.get("code") == code, body
        return [(problem["file"], problem["line"], problem["code"]) for problem in body["problems"]]

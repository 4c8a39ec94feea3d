from textwrap import dedent, indent

from tests.harness import create_unique_name, wait_until

PYTHON_PRELUDE = "import asyncio, sys, time\nfrom swarm_extension import block, modify\n"


def build_bundle(body, name=None, *, before=""):
    """Return a TypeScript bundle in which `body` registers handlers on `api`."""
    source = (
        'import { block, modify, type SwarmExtension } from "swarm-extension";\n'
        f"{before}\nconst extension: SwarmExtension = (api) => {{\n{body}\n}};\nexport default extension;\n"
    )
    manifest = {
        "name": name or create_unique_name("ext"),
        "description": "For a test",
        "version": "1.0.0",
        "runtime": "api",
    }
    return {"manifest": manifest | {"assets": {"hooks": "hooks.ts"}}, "files": {"hooks.ts": source}}


def build_python_bundle(source, name=None):
    manifest = build_bundle("", name)["manifest"] | {"assets": {"hooks": "hooks.py"}}
    return {"manifest": manifest, "files": {"hooks.py": source}}


def build_python_source(handler_body, *, event="pre.task.create", options="", prelude=""):
    """Without `prelude`, the first line of `handler_body` is line 6."""
    heading = f'def register(api):\n    @api.on("{event}"{options})\n    async def handle_event(event, ctx):\n'
    return PYTHON_PRELUDE + prelude + heading + indent(dedent(handler_body).strip(), " " * 8) + "\n"


class InstalledExtension:
    def __init__(self, operator, bundle, **settings):
        self.operator, self.name = operator, bundle["manifest"]["name"]
        self.path = (
            f"/api/extensions/{operator.request_json('POST', '/api/extensions/install', bundle | settings)['id']}"
        )

    def post(self, action, **body):
        return self.operator.request_json("POST", f"{self.path}/{action}", body)

    def enable(self, **body):
        self.post("enable", **body)
        return self

    def get_record(self):
        return self.operator.request_json("GET", self.path)["extension"]

    def list_runs(self):
        """Return the run log, oldest first."""
        return self.operator.request_json("GET", f"{self.path}/runs?limit=500")["runs"][::-1]

    def wait_for_log_lines(self, count=0):
        """Return the logged lines once there are at least `count`."""

        def read_lines():
            lines = [line["message"] for run in self.list_runs() for line in run.get("logs", ())]
            return len(lines) >= count and [lines]

        return wait_until(read_lines)[0]

    def get_state(self, key):
        results = self.operator.request("GET", f"/api/kv/_/task:agent:ext:{self.name}/ext:{self.name}:{key}")
        return results.json().get("value")


def post_task(client, text, **fields):
    return client.request("POST", "/api/tasks", {"task": text, **fields})

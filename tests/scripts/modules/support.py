"""Saves and runs modules and their importers, in either language."""

import json
from dataclasses import dataclass, replace

from tests.harness import create_unique_name


@dataclass
class ModuleAuthor:
    agent: object
    language: str
    scope: str = "agent"

    def with_agent(self, agent, scope="agent"):
        return replace(self, agent=agent, scope=scope)

    def select_by_language(self, ts, py):
        return py if self.language == "python" else ts

    def build_import(self, name, member="value", alias="value"):
        return self.select_by_language(
            f'import {{ {member} as {alias} }} from "script:{name}";\n',
            f"from scripts.{name.replace('-', '_')} import {member} as {alias}\n",
        )

    def build_constant(self, value, name="value"):
        return self.select_by_language(f"export const {name} = {json.dumps(value)};\n", f"{name} = {value!r}\n")

    def build_reexport(self, name):
        export = self.select_by_language("export const value: unknown = imported;\n", "value = imported\n")
        return self.build_import(name, alias="imported") + export

    def build_importer(self, name, ts="", py="pass"):
        """Return a script that runs the statement `ts` or `py`, and returns the `value` of the module `name`."""
        return self.build_import(name) + self.select_by_language(
            f"export default async function (args: any, ctx: any) {{ {ts}; return value; }}",
            f"async def main(args, ctx):\n    {py}\n    return value\n",
        )

    def request_save(self, source, name):
        fields = {"name": name, "source": source, "language": self.language, "scope": self.scope}
        return self.agent.request("POST", "/api/scripts/upsert", fields).json()

    def save_source(self, source, name=None):
        name = name or create_unique_name("module")
        response = self.request_save(source, name)
        assert "version" in response, response
        return name

    def save_constant(self, value, name=None):
        return self.save_source(self.build_constant(value), name)

    def run_source(self, source, **options):
        return self.agent.request(
            "POST", "/api/scripts/run", {"source": source, "language": self.language, **options}
        ).json()

    def run_saved(self, name, **options):
        return self.agent.request_json("POST", "/api/scripts/run", {"name": name, **options})

    def request_delete(self, name, **options):
        return self.agent.request("DELETE", f"/api/scripts/{name}", params={"scope": self.scope, **options}).json()

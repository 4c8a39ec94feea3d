"""Runs equivalent scripts in TypeScript and Python."""

from dataclasses import dataclass
from textwrap import dedent, indent

from tests.durable.support import build_durable_source


def build_python_script(body, prelude=""):
    return f"{dedent(prelude)}async def main(args, ctx):\n{indent(dedent(body).strip(), '    ')}\n"


@dataclass
class ScriptAuthor:
    """An agent with a fixed language. Each method takes both sources, and uses the one for `language`."""

    agent: object
    language: str

    def select_by_language(self, ts, py):
        return py if self.language == "python" else ts

    def build_source_fields(self, ts, py, ts_prelude="", py_prelude=""):
        text = self.select_by_language(ts_prelude + build_durable_source(ts), build_python_script(py, py_prelude))
        return {"source": text, "language": self.language}

    def run_script(self, ts, py, *preludes, **options):
        return self.agent.request_json(
            "POST", "/api/scripts/run", self.build_source_fields(ts, py, *preludes) | options
        )

    def evaluate_script(self, ts, py, *preludes, **options):
        envelope = self.run_script(ts, py, *preludes, **options)
        assert envelope["exitCode"] == 0, envelope["message"]
        return envelope["result"]

"""The latency of queries on app rows, and the cost of generated types in a type check."""

import asyncio

from benchmarks.environment import start_server
from benchmarks.timing import measure_calls, print_header, report_result, report_single_call
from swarmlet.scripts.types.declarations import Declarations
from swarmlet.scripts.types.models import TypeFile
from swarmlet.scripts.types.type_checker import TypeChecker
from swarmlet.server import registry


def build_definition(index=False):
    columns = {"title": {"kind": "string", "index": index}, "votes": {"kind": "number", "index": index}}
    columns |= {f"note{number}": {"kind": "string"} for number in range(10)}
    return {"models": {"bug": {"columns": columns}}, "queries": {"all": {"model": "bug"}}}


def build_script(body, number):
    return f"export default async function (args: unknown, ctx: ScriptContext) {{ return [{number}, {body}]; }}"


def measure_script_upserts(agent):
    def add_app(number):
        agent.request_json("PUT", f"/api/apps/app-{number}", {"name": "Bugs", "definition": build_definition()})

    def measure_upserts(name, body, sample_count=100):
        def upsert_script(number):
            agent.request_json(
                "POST", "/api/scripts/upsert", {"name": "a", "source": build_script(body(number), number)}
            )

        report_result(name, measure_calls(upsert_script, sample_count, warm_up_count=sample_count))

    def build_query_call(number):
        return f'(await ctx.swarm.app_query({{ appId: "app-{number}", query: "all" }})).data.rows[0].title'

    for app_count in (1, 100):
        for number in range(app_count):
            add_app(number)
        measure_upserts(
            f"Save a script that uses no app, {app_count} stored", lambda _: 'await ctx.swarm.kv_get({ key: "a" })'
        )
        measure_upserts(f"Save a script that uses an app, {app_count} stored", lambda _: build_query_call(0))
    measure_upserts("Save a script that uses another app each time", build_query_call, sample_count=20)


def measure_queries(agent, row_count):
    path = "/api/apps/app-0/models/bug/rows"
    for start in range(0, row_count, 500):
        values = [
            {"title": f"Bug {n}", "votes": n * 7919 % 1000, "note0": "a" * 100} for n in range(start, start + 500)
        ]
        agent.request_json("POST", f"{path}/bulk", {"rows": [{"values": row} for row in values]})
    for indexing in ("no index", "indexed"):
        for name, arguments in {
            "Filter": {"filter": {"title": "Bug 77"}},
            "Filter and sort": {"filter": {"votes": 7}, "sort": "title", "limit": 20},
            "Sort by number": {"sort": "votes:desc", "limit": 20},
            "Sort by text": {"sort": "title:desc", "limit": 20},
        }.items():
            report_result(
                f"{name}, {row_count:,} rows, {indexing}",
                measure_calls(
                    lambda _, arguments=arguments: agent.request_json("GET", path, arguments),
                    10,
                    1,
                    time_budget_seconds=0.5,
                ),
            )
        if indexing == "no index":
            report_single_call(
                "Build two indexes",
                lambda: agent.request_json("PUT", "/api/apps/app-0", {"definition": build_definition(True)}),
            )


def measure_large_types():
    """The generated types are about as large as those of a large OpenAPI client."""
    fields = "; ".join(f"field{number}?: string | null" for number in range(100))
    methods = "\n".join(f"op{n}(args: {{ path: {{ id: string }} }}): Promise<{{ {fields} }}>;" for n in range(1200))
    large = TypeFile.from_text(None, f"export interface ScriptApiRegistry {{ large: {{ {methods} }} }}")
    checker = TypeChecker(Declarations(registry))
    with asyncio.Runner() as runner:

        def check_without_types(number):
            runner.run(checker.check_typescript(build_script('await ctx.swarm.kv_get({ key: "a" })', number)))

        def check_with_types(number):
            body = f'(await ctx.api.large.op{number}({{ path: {{ id: "a" }} }})).field7'
            runner.run(checker.check_typescript(build_script(body, number), [large]))

        report_result("A type check", measure_calls(check_without_types, 100, 100))
        report_single_call(f"The first check with {len(large.text) / 1e6:.1f} MB of types", lambda: check_with_types(0))
        report_result("A check with them", measure_calls(check_with_types, 100))
        report_result("A check without them, afterwards", measure_calls(check_without_types, 100))
        runner.run(checker.aclose())


def run_benchmark():
    print_header("Case", "Result")
    with start_server() as server:
        agent = server.add_agent()
        measure_script_upserts(agent)
        measure_queries(agent, 100_000)
    measure_large_types()

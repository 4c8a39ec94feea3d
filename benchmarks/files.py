"""The latency of a script's file calls and shell commands."""

from benchmarks.environment import start_server
from benchmarks.timing import measure_calls, measure_in_script, print_header, report_result

NOTES = """for (const top of ["/afs/notes", "/tmp/notes"]) {
      for (let n = 0; n < 5; n++) await ctx.fs.writeFile(`${top}/${n}.md`, `TODO ${n}\\n` + "a line\\n".repeat(50));
    }"""
CALLS = {
    "Write to scratch": 'ctx.fs.writeFile("/tmp/a", "text")',
    "Append on the drive": 'ctx.fs.appendFile("/afs/log", "a line\\n")',
    "Read from the drive": 'ctx.fs.readFile("/afs/notes/0.md")',
    "stdlib.grep, 5 files on the drive": 'ctx.stdlib.grep("TODO", "/afs/notes")',
    "Warm pipeline, no files": 'ctx.sh("seq 100 | sort -r | head -20")',
    "Warm pipeline, 5 files in scratch": 'ctx.sh("grep -rn TODO /tmp/notes | sort | head -20")',
    "Warm pipeline, 5 files on the drive": 'ctx.sh("grep -rn TODO /afs/notes | sort | head -20")',
}


def run_benchmark():
    print_header("Case", "Result")
    with start_server() as server:
        agent = server.add_agent()
        for name, call in CALLS.items():
            report_result(name, measure_in_script(agent, call, setup_code=NOTES))
        pipeline = f"return await {CALLS['Warm pipeline, 5 files on the drive']}"
        report_result("A whole run of that one pipeline", measure_calls(lambda _: agent.evaluate_script(pipeline), 100))

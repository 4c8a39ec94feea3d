"""The duration of CLI commands, from process start to exit."""

from subprocess import DEVNULL

from benchmarks.fixtures import report_both_sizes
from benchmarks.samples import sample_text, sample_word
from benchmarks.timing import measure_calls
from tests.harness import create_unique_name


def build_commands(fixtures):
    """Return a function for each command that builds its arguments."""
    return {
        "--help": list,
        "agent list": list,
        "task send": lambda: ["--", sample_text(20)],
        "task list": list,
        "task show": lambda: [fixtures.pick_task_id()],
        "script run": lambda: ["echo"],
        "script search": lambda: [sample_word()],
        "script list": list,
        "run list": list,
        "run show": lambda: [fixtures.run.id],
        "schedule list": list,
        "workflow list": list,
        "config list": list,
        "extension list": list,
        "repo list": list,
        "repo changes": list,
        "task diff": lambda: [fixtures.change_task_id],
        "task steer": lambda: [fixtures.start_task(), "Add a test."],
        "approval list": list,
        "approval show": lambda: [fixtures.approval_request_id],
        "budget list": list,
        "notification list": list,
        "export": lambda: [str(fixtures.server.data / create_unique_name("export"))],
    }


def measure_commands(fixtures, **options):
    server = fixtures.server

    def run_command(arguments):
        # With a timeout, `wait` would poll only every 50 ms.
        assert (
            server.launch_process(arguments, env=server.build_environment(), stdout=DEVNULL, stderr=DEVNULL).wait() == 0
        )

    return {
        f"`swarmlet {name}`": measure_calls(
            run_command,
            build_argument=lambda _, name=name, build_arguments=build_arguments: [*name.split(), *build_arguments()],
            **options,
        )
        for name, build_arguments in build_commands(fixtures).items()
    }


def run_benchmark():
    report_both_sizes(lambda fixtures: measure_commands(fixtures, sample_count=6, warm_up_count=1))

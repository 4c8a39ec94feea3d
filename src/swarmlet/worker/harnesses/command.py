"""The harness for any program. It reads the prompt from stdin and writes the task's output to a file."""

import re

from swarmlet.worker.harnesses.base import Harness, TurnResult
from swarmlet.worker.paths import create_empty_directory, is_inside

_MAX_OUTPUT_BYTES = 1_000_000
_FINAL_LINE_ENDING = re.compile(r"\r?\n\Z")


class Command(Harness):
    receives_model_tier = True
    can_continue = False

    async def run_turn(self, prompt: str) -> TurnResult:
        result, file = TurnResult(), self.job.workspace.output_file
        create_empty_directory(file.parent, self.job.workspace.path)

        def handle_line(line: str) -> None:
            result.last_message = line or result.last_message

        optional_variables = {
            "TASK_MODEL": self.job.model,
            "TASK_MODEL_TIER": self.job.model_tier,
            "TASK_EFFORT": self.job.effort,
        }
        env = {"TASK_OUTPUT_FILE": str(file)} | {name: value for name, value in optional_variables.items() if value}
        result.error = await self.run_program([], env, prompt, handle_line)
        result.output_file = file if is_inside(file, self.job.workspace.path) and file.is_file() else None
        if result.error:
            return result
        result.stderr = "\n".join(self._stderr_lines)
        if not result.output_file:
            result.diagnostic = "It did not write $TASK_OUTPUT_FILE."
        elif file.stat().st_size > _MAX_OUTPUT_BYTES:
            result.diagnostic = f"$TASK_OUTPUT_FILE is larger than {_MAX_OUTPUT_BYTES:,} bytes."
        elif b"\0" in (content := file.read_bytes()):  # The server would store it as U+FFFD.
            result.error = "$TASK_OUTPUT_FILE is not UTF-8 text: it has a NUL byte, as UTF-16 and binary data do."
        else:
            try:
                result.output = _FINAL_LINE_ENDING.sub("", content.decode("utf-8-sig"))
            except UnicodeDecodeError as error:
                result.error = f"$TASK_OUTPUT_FILE is not UTF-8: {error}."
        return result

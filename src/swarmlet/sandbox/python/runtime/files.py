"""`ctx.fs`. The file system is the server's, and so is every rule about it."""

# ruff: noqa: N802 - a method has one name in both languages

from typing import Any

from swarmlet.sandbox.python.runtime.calls import start_call


def _start_write(name: str, **arguments: Any) -> Any:
    return start_call(f"ctx.fs.{name}", arguments, lambda _: None)


def _convert_stat(found: dict[str, Any]) -> dict[str, Any]:
    return {key: found["entry"][key] for key in ("isFile", "isDirectory", "size", "mtime")}


class Files:
    def readFile(self, path: str) -> Any:
        return start_call("ctx.fs.readFile", {"path": path}, lambda found: found["text"])

    def writeFile(self, path: str, content: str) -> Any:
        return _start_write("writeFile", path=path, text=_require_text(content))

    def appendFile(self, path: str, content: str) -> Any:
        return _start_write("appendFile", path=path, text=_require_text(content))

    def readdir(self, path: str) -> Any:
        return start_call("ctx.fs.readdir", {"path": path}, lambda found: [each["name"] for each in found["entries"]])

    def exists(self, path: str) -> Any:
        return start_call("ctx.fs.exists", {"path": path}, lambda found: found["exists"])

    def stat(self, path: str) -> Any:
        return start_call("ctx.fs.stat", {"path": path}, _convert_stat)

    def mkdir(self, path: str, **flags: bool) -> Any:
        return _start_write("mkdir", path=path, **flags)

    def rm(self, path: str, **flags: bool) -> Any:
        return _start_write("rm", path=path, **flags)

    def cp(self, source: str, target: str, **flags: bool) -> Any:
        return _start_write("cp", source=source, path=target, **flags)

    def mv(self, source: str, target: str) -> Any:
        return _start_write("mv", source=source, path=target)


def _require_text(content: object) -> str:
    if not isinstance(content, str):
        raise TypeError(f"A file's content is text, and this is {type(content).__name__}.")
    return content

"""Tests with the real embedding model, which is downloaded once into the Hugging Face cache."""

import os
import shutil
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import pytest
from huggingface_hub import hf_hub_download
from huggingface_hub.errors import LocalEntryNotFoundError

from swarmlet.core.errors import StartupError
from swarmlet.core.settings import Settings
from swarmlet.swarm.search.embeddings import EmbeddingModel
from swarmlet.swarm.search.model_download_main import ONNX_FILES, TOKENIZER_FILE
from tests.errors import expect_error
from tests.harness import Server, wait_until

pytestmark = pytest.mark.slow

MODEL_NAME = Settings.model_fields["embedding_model"].default
BATTERY_TEXT = "The car would not start because its battery was flat."


@pytest.fixture(scope="module")
def model_directory():
    try:
        hf_hub_download(MODEL_NAME, ONNX_FILES[0])
        return Path(hf_hub_download(MODEL_NAME, TOKENIZER_FILE)).parent
    except LocalEntryNotFoundError:
        assert not os.environ.get("REQUIRE_POSTGRES"), "no test may be skipped, and the model cannot be downloaded"
        pytest.skip("The model cannot be downloaded")


@pytest.fixture
def hub(model_directory, monkeypatch):
    """Mock Hugging Face's download route on loopback, for a model that has only the last of `ONNX_FILES`."""
    files = {TOKENIZER_FILE: model_directory / TOKENIZER_FILE, ONNX_FILES[-1]: model_directory / ONNX_FILES[0]}

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            request_received.set()
            download_allowed.wait(60)
            file = files.get(self.path.partition("/resolve/main/")[2])
            body = file.read_bytes() if file else b""
            self.send_response(200 if file else 404)
            headers = {"ETag": f'"{len(body)}"'} if file else {"X-Error-Code": "EntryNotFound"}
            for header in {**headers, "X-Repo-Commit": "0" * 40, "Content-Length": len(body)}.items():
                self.send_header(*header)
            self.end_headers()
            if self.command == "GET":
                self.wfile.write(body)

        do_HEAD = do_GET  # noqa: N815

    request_received, download_allowed = threading.Event(), threading.Event()
    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as listener:
        threading.Thread(target=listener.serve_forever, args=[0.02]).start()
        monkeypatch.setenv("HF_ENDPOINT", f"http://127.0.0.1:{listener.server_port}")
        monkeypatch.setenv("no_proxy", "*")
        yield request_received, download_allowed
        download_allowed.set()
        listener.shutdown()


def search_memories(agent, query):
    return {
        result["content"]: result["similarity"] for result in agent.call_tool("memory-search", query=query)["results"]
    }


def get_stored_models(agent):
    return {model for (model,) in agent.call_tool("db-query", sql="SELECT embeddingModel FROM agent_memory")["rows"]}


def find_model_processes(server):
    return server.find_children("swarmlet.swarm.search.embeddings_main")


def test_search_uses_terms_until_the_model_is_downloaded_and_then_embeds_the_backlog(tmp_path, hub, model_directory):
    request_received, download_allowed = hub
    with Server(tmp_path / "data", embedding_model="some/model") as server:
        agent = server.add_agent()
        assert (search_memories(agent, "anything"), request_received.is_set()) == ({}, False)
        for content in (BATTERY_TEXT, *(f"Invoice {number} is paid." for number in range(40))):
            agent.call_tool("memory-store", content=content)
        assert request_received.wait(30)
        assert (list(search_memories(agent, "batteries")), search_memories(agent, "vehicle trouble")) == (
            [BATTERY_TEXT],
            {},
        )

        download_allowed.set()
        wait_until(lambda: None not in get_stored_models(agent), timeout_seconds=60)
        assert list(search_memories(agent, "vehicle trouble")) == [BATTERY_TEXT]
        (first,) = get_stored_models(agent)

        # Appending a doc string to the ONNX file changes its fingerprint but not its output.
        other = shutil.copytree(model_directory, tmp_path / "other")
        (other / ONNX_FILES[0]).chmod(0o600)
        with (other / ONNX_FILES[0]).open("ab") as onnx_file:
            onnx_file.write(b"\x32\x01x")
        server.stop()
        server.settings["embedding_model"] = other
        assert find_model_processes(server.start()) == []
        assert list(search_memories(agent, "batteries")) == [BATTERY_TEXT]
        wait_until(lambda: first not in get_stored_models(agent), timeout_seconds=60)
        assert list(search_memories(agent, "vehicle trouble")) == [BATTERY_TEXT]


@pytest.mark.parametrize("database_url", ["postgresql"], indirect=True)
def test_new_memory_is_immediately_found_by_embedding_on_another_server(tmp_path, database_url, model_directory):
    with (
        Server(tmp_path, database=database_url) as plain,
        Server(tmp_path, database=database_url, embedding_model=model_directory) as server,
    ):
        writer, other = plain.add_agent(), server.add_agent()
        reader = type(writer)(server, writer.token)
        (memory,) = writer.call_tool("memory-store", content=BATTERY_TEXT)["memoryIds"]
        assert list(search_memories(reader, "vehicle trouble")) == [BATTERY_TEXT]
        assert search_memories(reader, "chocolate cake recipe") == search_memories(other, BATTERY_TEXT) == {}
        assert search_memories(reader, BATTERY_TEXT)[BATTERY_TEXT] == 1
        assert search_memories(reader, "With a flat battery, the car did not start.")[BATTERY_TEXT] > 0.85
        assert search_memories(reader, "The car would not stop because its brakes were worn.")[BATTERY_TEXT] < 0.85

        writer.call_tool("memory-edit", memoryId=memory, content="Bake the brownies for 25 minutes.")
        assert (search_memories(reader, "vehicle trouble"), len(search_memories(reader, "chocolate cake recipe"))) == (
            {},
            1,
        )
        (process,) = find_model_processes(server)
        process.kill()
        assert len(search_memories(reader, "brownie")) == 1
        writer.call_tool("memory-delete", id=memory)
        assert search_memories(reader, "brownie") == {}


@pytest.mark.anyio
async def test_model_that_fails_to_download_or_load_is_logged_once_and_disabled(tmp_path, monkeypatch, caplog):
    monkeypatch.setenv("HF_HUB_OFFLINE", "1")
    for name in (TOKENIZER_FILE, ONNX_FILES[-1]):
        (tmp_path / name).write_text("broken")
    for name, message in {"some/model": "cannot be downloaded", str(tmp_path): "cannot be run"}.items():
        model = EmbeddingModel(Settings(data=tmp_path, embedding_model=name))
        for _ in range(2):
            await model.download_files()
            assert await model.embed_texts(["text"]) is None
        await model.aclose()
        assert caplog.text.count(message) == 1


def test_invalid_embedding_model_setting_fails_start_up(tmp_path):
    for name in (tmp_path, tmp_path / "absent", "../up", "a/b/c"):
        with expect_error(StartupError, "startup_failed", "SWARMLET_EMBEDDING_MODEL", name, "tokenizer.json"):
            EmbeddingModel(Settings(embedding_model=str(name)))

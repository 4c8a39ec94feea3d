"""A change is merged exactly once if a server is killed around its push, or if two servers share the queue."""

import os
import shutil
import signal
from contextlib import suppress

import httpx2
import pytest

from tests import postgres
from tests.conftest import require_postgres
from tests.harness import Client, Server
from tests.swarm.changes.support import Remote, claim_check, download_commits, report_check

GIT_WRAPPER = """#!/bin/sh
case " $* " in *" push "*)
  if mv "{trigger}" "{trigger}.used" 2>/dev/null; then
    if [ -s "{trigger}.used" ]; then "{git}" "$@"; fi
    kill -KILL $PPID
    exit 1
  fi
esac
exec "{git}" "$@"
"""


@pytest.mark.fault_injection
def test_a_server_killed_before_or_after_its_push_merges_each_change_once(tmp_path, monkeypatch):
    trigger, wrapper = tmp_path / "trigger", tmp_path / "bin/git"
    wrapper.parent.mkdir()
    wrapper.write_text(GIT_WRAPPER.format(trigger=trigger, git=shutil.which("git")))
    wrapper.chmod(0o755)
    monkeypatch.setenv("PATH", f"{wrapper.parent}{os.pathsep}{os.environ['PATH']}")
    with Server(tmp_path / "data") as server:
        remote, worker, expected_subjects = Remote(server, tmp_path), server.add_agent(), ["Start"]
        for name, is_pushed in (("before", False), ("after", True)):
            checkout = remote.make_change(worker, {name: "change\n"}, name)
            trigger.write_text("push first" if is_pushed else "")
            with suppress(httpx2.TransportError):
                checkout.review_change()
            assert server.process.wait(60) == -signal.SIGKILL
            server.output.close()
            # After this revert, a second rebase would apply the pushed change again.
            remote.push_files({name: None}, "Outside")
            server.start()
            checkout.wait_for_diff(mergeStatus="merged")
            expected_subjects += [name, "Outside"] if is_pushed else ["Outside", name]
            assert remote.list_subjects() == expected_subjects


@pytest.mark.postgresql
def test_two_servers_with_separate_mirrors_share_one_queue(tmp_path):
    require_postgres()
    database = postgres.get_shared_cluster().create_database()
    with Server(tmp_path / "a", database=database) as first, Server(tmp_path / "b", database=database) as second:
        remote, worker = Remote(first, tmp_path, prChecks=["make test"]), first.add_agent()
        clients = [worker, Client(second, worker.token, worker.id)] * 2
        checkouts = [
            remote.make_change(client, {f"{index}": "x\n"}, f"{index}") for index, client in enumerate(clients)
        ]
        for checkout in checkouts:
            checkout.review_change()
        for client in reversed(clients):
            check = claim_check(client)
            download_commits(client, remote.id, tmp_path / check["id"], check["commit"])
            assert report_check(client, check).status_code == 200
        checkouts[-1].wait_for_diff(mergeStatus="merged")
        assert remote.list_subjects() == ["Start", "0", "1", "2", "3"]

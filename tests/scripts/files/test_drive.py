"""The database drive, on SQLite and PostgreSQL."""

from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.durable.support import DurableRun
from tests.harness import Server
from tests.scripts.files.support import TemporaryScriptDirectory, assert_errno_names, assert_file_system_behavior

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def server(each_server):
    return each_server


@pytest.fixture(scope="module")
def worker(server):
    return server.add_agent()


@pytest.fixture(scope="module")
def other(server):
    return server.add_agent()


@pytest.mark.parametrize("parent", ["/afs", "/afs/private"])
@pytest.mark.parametrize("check", [assert_file_system_behavior, assert_errno_names])
def test_file_operations_follow_posix_semantics(worker, parent, check):
    check(TemporaryScriptDirectory(worker, parent))


def test_drive_is_shared_except_private_and_scratch_ends_with_the_run(worker, other, operator):
    directory = TemporaryScriptDirectory(worker)
    private_path = directory.path.replace("/afs", "/afs/private")
    directory.evaluate_script(
        """await fs.writeFile(`${d.slice(5)}/shared`, "ours"); await fs.writeFile("/tmp/note", "gone");
        await fs.writeFile(`${d}/moved/note`, "mine"); await fs.mv(`${d}/moved`, args.mine)""",
        mine=private_path,
    )
    read_files = "return [await out('cat shared'), await out(`cat ${args.mine}/note`), await fs.exists('/tmp/note')]"
    assert directory.evaluate_script(read_files, mine=private_path) == ["ours", "mine", False]
    assert directory.evaluate_script(read_files, other, mine=private_path) == ["ours", "", False]

    assert [
        (entry["name"], entry["size"])
        for entry in operator.request_json("GET", f"/api/files?path={directory.path}")["entries"]
    ] == [("shared", 4)]
    private = f"/api/files/content?path={private_path}/note"
    assert operator.request_json("GET", private, headers={"X-Agent-ID": worker.id}) == {"text": "mine"}
    assert other.request("GET", private, headers={"X-Agent-ID": worker.id}).status_code == 404


def test_concurrent_appends_lose_no_data(worker, other):
    directory = TemporaryScriptDirectory(worker)
    append = """await Promise.all(Array.from({ length: 20 }, (_, n) =>
        n % 2 ? fs.appendFile(`${d}/new/log`, `${args.who}-${n}\\n`) : out(`echo ${args.who}-${n} >> new/log`)))"""
    with ThreadPoolExecutor() as threads:
        list(threads.map(lambda who: directory.evaluate_script(append, [worker, other][who % 2], who=who), range(4)))
    lines = directory.evaluate_script("return await fs.readFile(`${d}/new/log`)").split()
    assert sorted(lines) == sorted(f"{who}-{n}" for who in range(4) for n in range(20))


def test_multi_chunk_file_is_read_back_unchanged(worker):
    assert TemporaryScriptDirectory(worker).evaluate_script("""
        const text = Array.from({ length: 100_000 }, (_, n) => `é${n}`).join();
        await fs.writeFile(`${d}/long`, text);
        await fs.appendFile(`${d}/long`, text);
        return await fs.readFile(`${d}/long`) === text + text;
    """)


def test_move_rejects_a_descendant_path_over_the_length_limit(worker):
    assert TemporaryScriptDirectory(worker).evaluate_script("""
        const long = "/" + "é".repeat(240);
        await fs.writeFile(`${d}/a${long}/file`, "x");
        return [await code(fs.mv(`${d}/a`, `${d}${long}/${"b".repeat(60)}`)), await fs.readdir(d)];
    """) == ["ENAMETOOLONG", ["a"]]


def test_a_replay_rebuilds_scratch_and_repeats_no_write(worker):
    first_part = """await ctx.sh(`mkdir /tmp/a; echo $RANDOM > /tmp/a/n; mv /tmp/a /tmp/b; cat /tmp/b/n >> ${args}`);
        await ctx.fs.appendFile("/tmp/b/n", "more");"""
    second_part = """await ctx.fs.appendFile("/tmp/b/n", "!");
        return [await ctx.fs.readFile(args), await ctx.fs.readFile("/tmp/b/n"), await ctx.fs.readdir("/tmp")]"""
    run = DurableRun(worker, f"{first_part} throw new Error('stop')", f"{TemporaryScriptDirectory(worker).path}/log")
    assert "stop" in run.wait_for_error()

    logged, scratch, names = run.resume(first_part + second_part).wait_for_output()
    assert (len(logged.split()), scratch, names) == (1, f"{logged}more!", ["b"])


def test_full_drive_rejects_growth_and_keeps_existing_files(database_url, tmp_path):
    with Server(tmp_path, database=database_url, drive_mb=1) as server:
        directory = TemporaryScriptDirectory(server.add_agent())
        assert directory.evaluate_script("""const third = "x".repeat(340_000), seen = [];
            await fs.writeFile(`${d}/a/one`, third);
            await fs.appendFile("/afs/private/two", third + third);
            seen.push(await code(fs.appendFile(`${d}/a/one`, third)), await code(fs.cp(`${d}/a/one`, `${d}/copy`)));
            seen.push(await code(fs.writeFile(`${d}/a/one`, third + third)), (await fs.stat(`${d}/a/one`)).size);
            await fs.writeFile(`${d}/a/one`, third);
            await fs.mv(`${d}/a/one`, "/afs/private/two");
            await fs.mv("/afs/private/two", `${d}/a/two`);
            await fs.rm(`${d}/a`, { recursive: true });
            return [...seen, await code(fs.writeFile(`${d}/all`, "x".repeat(2 ** 20 - 2048)))]
        """) == ["ENOSPC", "ENOSPC", "ENOSPC", 340_000, "ok"]

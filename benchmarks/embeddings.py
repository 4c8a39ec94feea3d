"""Search with the default embedding model: latency on the large database, and recall.

Queries are embedded by the model. The large database's vectors are random, which does not affect the latency.
"""

import asyncio
import tomllib
from functools import partial
from pathlib import Path

from benchmarks.database_seeder import LARGE
from benchmarks.environment import CACHE_DIRECTORY, start_server
from benchmarks.samples import rng, sample_text
from benchmarks.timing import measure_calls, print_header, print_row, report_result, report_single_call
from swarmlet.core.settings import Settings
from swarmlet.scripts import repository as scripts_repository
from swarmlet.storage.engine import open_database
from swarmlet.swarm.memory import tables as memory_tables
from swarmlet.swarm.search.embeddings import EmbeddingModel
from tests.harness import wait_until

RECALL_DATA = tomllib.loads((Path(__file__).parent / "data" / "recall.toml").read_text())
CUTOFFS = (1, 5, 10)
SETTINGS = Settings(data=CACHE_DIRECTORY)
MODEL_DIRECTORY = CACHE_DIRECTORY / "models" / SETTINGS.embedding_model


async def embed_sample():
    model = EmbeddingModel(SETTINGS)
    await model.download_files()
    sample = await model.embed_texts(["sample"])
    await model.aclose()
    return sample


async def add_vectors(url, sample):
    def set_vectors(corpus, tx):
        for entry in corpus.list_changes(tx, 0, corpus.get_latest_revision(tx)):
            corpus.set_vector(tx, entry, sample.model, rng.randbytes(len(sample.vectors[0])))

    async with open_database(url) as database:
        for corpus in (memory_tables.MEMORY_CORPUS, scripts_repository.CORPUS):
            await database.write(partial(set_vectors, corpus))


def measure_searches(server):
    agent = server.add_agent()

    def run_search(resource, word_count):
        agent.request_json("POST", f"/api/{resource}/search", {"query": sample_text(word_count), "limit": 10})

    def store_and_search(_):
        agent.request_json("POST", "/api/memory", {"content": sample_text(60)})
        run_search("memory", 6)

    print_header("Case", "Result")
    report_single_call("The first search, which loads the model and the index", lambda: run_search("memory", 6))
    report_result("Search 100,000 memories for 6 words", measure_calls(lambda _: run_search("memory", 6)))
    report_result("… for 100 words", measure_calls(lambda _: run_search("memory", 100), 50))
    report_result("Store one, then search", measure_calls(store_and_search, 50))
    report_result("Search 10,000 scripts for 6 words", measure_calls(lambda _: run_search("scripts", 6)))
    report_result("Memory afterwards, with child processes", f"{sum(server.get_memory_mb()):,.0f} MB")


def compute_ranks(model):
    """Return the rank of each query's expected memory, by kind of query."""
    with start_server(embedding_model=model) as server:
        agent = server.add_agent()
        memories = RECALL_DATA["memories"].items()
        ids = {key: agent.call_tool("memory-store", content=content)["memoryIds"][0] for key, content in memories}
        pending_sql = "SELECT count(*) FROM agent_memory WHERE embedding IS NULL"
        wait_until(
            lambda: model == "none" or agent.call_tool("db-query", sql=pending_sql)["rows"] == [[0]],
            timeout_seconds=300,
        )

        def compute_rank(query, expected_key):
            results = agent.call_tool("memory-search", query=query, limit=max(CUTOFFS))["results"]
            result_ids = [result["id"] for result in results]
            return result_ids.index(ids[expected_key]) + 1 if ids[expected_key] in result_ids else float("inf")

        by_kind = {
            kind: [compute_rank(*pair) for pair in queries.items()] for kind, queries in RECALL_DATA["queries"].items()
        }
    return {**by_kind, "All": [rank for ranks in by_kind.values() for rank in ranks]}


def measure_recall():
    ranks_by_mode = {"Words": compute_ranks("none"), "Both": compute_ranks(MODEL_DIRECTORY)}
    print_header(
        f"Answers among {len(RECALL_DATA['memories'])} memories",
        *(f"{mode}, top {cutoff}" for mode in ranks_by_mode for cutoff in CUTOFFS),
    )
    for kind, ranks in ranks_by_mode["Words"].items():
        hit_counts = (
            sum(rank <= cutoff for rank in by_kind[kind]) for by_kind in ranks_by_mode.values() for cutoff in CUTOFFS
        )
        print_row(f"{kind} ({len(ranks)})", *hit_counts)


def run_benchmark():
    if not (sample := asyncio.run(embed_sample())):
        print("\nSkipped: the model cannot be downloaded.")
        return
    with start_server(
        LARGE, prepare=lambda url: asyncio.run(add_vectors(url, sample)), embedding_model=MODEL_DIRECTORY
    ) as server:
        measure_searches(server)
    measure_recall()

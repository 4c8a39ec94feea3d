import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from swarmlet.swarm.search.index import SearchIndex
from swarmlet.swarm.search.repository import SearchFilter
from swarmlet.swarm.search.tokenizer import encode_terms

WORDS = st.lists(st.sampled_from(["ant", "bee", "cat", "dog", "elk", "the"]), max_size=20).map(" ".join)
VECTORS = st.none() | st.lists(st.integers(1, 127), min_size=3, max_size=3).map(bytes)
CHANGE = st.tuples(st.sampled_from("abcdefgh"), st.none() | WORDS, st.sampled_from(["", "me", "you"]), VECTORS)


def build_entry(revision, id, text, audience="", vector=None):
    """A `text` of None builds a tombstone."""
    model = None if text is None else "m" if vector else ""
    fields = {"id": id, "revision": revision, "written": revision, "audience": audience, "kind": ""}
    return {**fields, "model": model, "terms": encode_terms(text or ""), "vector": vector}


def build_index(*batches):
    index = SearchIndex("m")
    for batch in filter(None, batches):
        index.apply_changes(batch)
    return index


def rank_texts(query, *texts):
    index = build_index([build_entry(number, text, text) for number, text in enumerate(texts, 1)])
    return [text for text, _ in index.rank_entries(encode_terms(query), None, SearchFilter(), 10)]


@given(st.lists(CHANGE, max_size=40), WORDS, VECTORS, st.integers(1, 9))
def test_incrementally_updated_index_ranks_like_one_built_from_the_visible_entries(changes, query, vector, limit):
    entries = [build_entry(number, *change) for number, change in enumerate(changes, 1)]
    latest = {entry["id"]: entry for entry in entries}.values()
    visible = [entry for entry in latest if entry["model"] is not None and entry["audience"] != "you"]

    ranking = build_index(*([entry] for entry in entries)).rank_entries(
        encode_terms(query), vector, SearchFilter(audiences=["", "me"]), limit
    )
    assert ranking == build_index(visible).rank_entries(encode_terms(query), vector, SearchFilter(), 100)[:limit]
    scores = [score for _, score in ranking]
    assert scores == sorted(scores, reverse=True)
    assert all(0 < score <= 1 for score in scores)


@given(st.text())
def test_text_with_a_term_has_similarity_1_to_itself(text):
    index = build_index([build_entry(1, "it", text), build_entry(2, "another", "zebra crossing")])
    assert dict(index.rank_entries(encode_terms(text), None, SearchFilter(), 5)).get("it") == (
        1 if encode_terms(text) else None
    )


@pytest.mark.parametrize(
    ("query", "text"),
    [
        ("github", "GitHub"),
        ("GitHub", "github"),
        ("retries", "maxRetryCount"),
        ("tokens", "MAX_TOKENS=4096"),
        ("cafe", "CAFÉ"),
        ("caf\u00e9", "cafe\u0301"),
        ("ошибка", "Ошибка сети"),
        ("数据库", "生产数据库很慢"),
        ("किताब", "यह किताब है"),
    ],
)
def test_word_matches_across_case_accents_and_scripts(query, text):
    assert rank_texts(query, text, "something else") == [text]


def test_rare_terms_and_short_texts_rank_higher():
    texts = ("task one", "task two", "audit trail", "audit of many other things")
    assert rank_texts("the task's audit trail", *texts)[0] == "audit trail"
    assert rank_texts("task trail", *texts)[0] == "audit trail"
    assert rank_texts("audit", *texts) == ["audit trail", "audit of many other things"]


def test_vector_from_another_model_is_ignored():
    vector = np.array([127, 0], np.int8).tobytes()
    index = build_index(
        [build_entry(1, "ours", "ant", "", vector), {**build_entry(2, "theirs", "bee", "", b"\1\1\1"), "model": "n"}]
    )
    assert [id for id, _ in index.rank_entries(encode_terms("cat"), vector, SearchFilter(), 5)] == ["ours"]
    assert index.rank_entries(encode_terms("bee"), vector, SearchFilter(), 1) == [("theirs", 1)]

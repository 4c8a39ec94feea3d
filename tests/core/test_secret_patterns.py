"""The matcher's chunks and segments, and its rule for identifiers."""

import random
import string

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from swarmlet.core.secret_patterns import SecretMatcher
from swarmlet.core.token_formats import CHUNK_BYTES

SECRET = "made-up-secret-0123"
TOKEN = "sk-q7ZK2mXv9RtB4nLw8YcD1hFj6GsP3eUa"


@pytest.mark.parametrize("prefix", ["sk-", "sk-ant-", "sk-proj-", "npm_", "ghs_", "glpat-", "lin_api_", "github_pat_"])
def test_an_identifier_with_a_token_prefix_is_unchanged(prefix):
    for identifier in (
        "toggleableContentWrapper",
        "toggleablecontentwrapper",
        "h264VideoDecoderConfiguration",
        "base64EncodedContentV2",
        "isJSDocConstructSignature",
        "colony-optimisation-for-routing",
        "ci-cd-pipeline-for-q3-2026",
    ):
        assert SecretMatcher({}).redact_text(prefix + identifier) == prefix + identifier


@pytest.mark.parametrize(
    ("prefix", "alphabet", "length"),
    [("ghp_", string.ascii_letters + string.digits, 36), ("sk-", "0123456789abcdef", 32), ("ghp_", "a", 36)],
)
def test_random_tokens_are_not_mistaken_for_identifiers(prefix, alphabet, length):
    generator = random.Random(0)
    tokens = [prefix + "".join(generator.choices(alphabet, k=length)) for _ in range(2000)]
    assert len(SecretMatcher({}).find_spans(" ".join(tokens).encode())) == len(tokens)


@settings(max_examples=40)
@given(
    st.sampled_from([SECRET, TOKEN, f"{SECRET[:14]}…", "sk-" + "A1" * CHUNK_BYTES]),
    st.sampled_from([" ", "task-"]),
    st.integers(-40, 2),
)
def test_a_secret_at_a_chunk_boundary_is_found_whole(secret, filler, shift):
    start = CHUNK_BYTES + shift
    text = f"{(filler * start)[: start - 1]} {secret} {filler * 1000}".encode()
    spans = SecretMatcher({SECRET: "KEY"}).find_spans(text)
    assert [span[:2] for span in spans] == [(start, start + len(secret.removesuffix("…")))]


@settings(max_examples=30)
@given(st.lists(st.tuples(st.integers(0, 30), st.sampled_from(["A", "B", None])), max_size=50))
def test_incrementally_built_matcher_finds_exactly_its_current_secrets(changes):
    secrets = [f"secret-{number:02}-made-up" for number in range(31)]
    matcher = SecretMatcher({})
    for index, name in changes:
        names = {secret: name for secret, name in (matcher.names | {secrets[index]: name}).items() if name}
        matcher = SecretMatcher(names, matcher)
        expected = [f"[REDACTED:{names[secret]}]" if secret in names else secret for secret in secrets]
        assert matcher.redact_text(" ".join(secrets)).split() == expected

import base64
import json
from pathlib import Path
from urllib.parse import quote, quote_plus

import orjson
import pytest
from hypothesis import given
from hypothesis import strategies as st

from swarmlet.core.errors import ConflictError
from swarmlet.core.redaction import Redactor
from swarmlet.core.secret_patterns import SecretMatcher

SECRET = 'p4ss "w\\ord"/ü+&?>>~0987'
MASK = "[REDACTED:config:KEY]"
TAIL = "a1B2" * 9


def create_redactor(*secrets):
    return Redactor(SecretMatcher(dict.fromkeys(secrets, "config:KEY")))


redactor = create_redactor(SECRET)
secrets = st.text(min_size=12, max_size=40).filter(lambda text: len(text.strip()) >= 12)
json_values = st.recursive(
    st.none() | st.integers(-9, 9) | st.lists(st.sampled_from([SECRET, '"', "\\", "\n", ":", "é"])).map("".join),
    lambda inner: st.lists(inner) | st.dictionaries(st.sampled_from(["a", '"', "\\"]), inner),
    max_leaves=10,
)


@pytest.mark.parametrize(
    "encoding",
    [
        SECRET,
        json.dumps(SECRET)[1:-1],
        json.dumps(SECRET, ensure_ascii=False)[1:-1],
        quote(SECRET),
        quote(SECRET, safe=""),
        quote_plus(SECRET),
        base64.b64encode(SECRET.encode()).decode(),
        base64.urlsafe_b64encode(SECRET.encode()).decode().rstrip("="),
    ],
)
def test_each_encoding_of_a_secret_is_redacted(encoding):
    assert redactor.redact_text(f"é {encoding} é") == f"é {MASK} é"
    assert redactor.redact_value({"a": [1, f"x{encoding}"]}) == {"a": [1, f"x{MASK}"]}
    assert redactor.contains_secret([encoding])


@given(secrets, st.binary(max_size=7), st.binary(max_size=7))
def test_base64_is_redacted_at_any_alignment(secret, before, after):
    encoded = base64.b64encode(before + secret.strip().encode() + after).decode()
    head, mask, tail = create_redactor(secret).redact_text(encoded).partition(MASK)
    assert mask
    assert len(head) <= len(before) * 4 // 3 + 1
    assert len(tail) <= len(after) * 4 // 3 + 4


@given(json_values)
def test_redact_value_equals_redacting_each_string(value):
    def redact_recursively(part):
        if isinstance(part, dict):
            return {key: redact_recursively(member) for key, member in part.items()}
        if isinstance(part, list):
            return [redact_recursively(member) for member in part]
        return part.replace(SECRET, MASK) if isinstance(part, str) else part

    assert redactor.redact_value(value) == redact_recursively(value)
    assert (redactor.redact_value(value) is value) == (redact_recursively(value) == value)
    assert redactor.redact_value([SECRET, orjson.Fragment(orjson.dumps(value))]) == [MASK, redact_recursively(value)]


def test_object_keys_are_redacted_and_stay_distinct_and_numbers_are_unchanged():
    redactor = create_redactor("first-secret", "other-secret", "1234567890")
    assert redactor.redact_value({"first-secret": 1234567890, "other-secret": "1234567890"}) == {
        MASK: 1234567890,
        f"{MASK} (2)": MASK,
    }


def test_overlapping_secrets_become_one_mask():
    assert create_redactor("abcdef-123456", "123456-uvwxyz").redact_text("<abcdef-123456-uvwxyz>") == f"<{MASK}>"


def test_multiline_secret_is_redacted_line_by_line():
    lines = [f"{letter}{TAIL}" for letter in "xyz"]
    redactor = create_redactor("\n".join(lines) + "\n")
    assert redactor.redact_text(f"'{lines[0]}' +\n '{lines[1]}'") == f"'{MASK}' +\n '{MASK}'"
    assert redactor.redact_text(base64.encodebytes("\n".join(lines).encode()).decode()).split() == [MASK, MASK]


def test_truncated_secret_is_redacted_by_its_prefix():
    redactor = create_redactor("0123456789abcdefghij")
    assert redactor.redact_text("see 0123456789abcd…") == redactor.redact_text("see 0123456789abXY…") == f"see {MASK}…"
    assert redactor.redact_text("0123456789abcd and so on…") == "0123456789abcd and so on…"


@pytest.mark.parametrize(
    ("token", "name"),
    [
        (f"ghp_{TAIL}", "github_token"),
        (f"github_pat_{TAIL}_{TAIL}", "github_pat"),
        (f"glpat-{TAIL}", "gitlab_pat"),
        (f"sk-ant-api03-{TAIL}", "anthropic_key"),
        (f"sk-proj-{TAIL}", "openai_proj_key"),
        (f"sk-or-v1-{TAIL}", "openrouter_key"),
        (f"sk-{TAIL}", "sk_key"),
        (f"npm_{TAIL}", "npm_token"),
        (f"xoxb-123-{TAIL}", "slack_token"),
        (f"lin_api_{TAIL}", "linear_api"),
        ("AKIA" + "A1" * 8, "aws_access_key"),
        (f"AIza{TAIL[:35]}", "google_api_key"),
        (f"eyJ{TAIL}.eyJ{TAIL}.{TAIL}", "jwt"),
        (f"-----BEGIN RSA PRIVATE KEY-----\n{TAIL}\n{TAIL}\n-----END RSA PRIVATE KEY-----", "private_key"),
    ],
)
def test_token_is_redacted_by_its_format(token, name):
    for before in ("", "Bearer ", "KEY=", "line\n", "\b", "\x1b", "%20", "\\n", "my_", "x-", "\x1b[32m"):
        assert redactor.redact_value([f"{before}{token}, then"]) == [f"{before}[REDACTED:{name}], then"], before


@pytest.mark.parametrize(
    "text",
    [
        "MAX_TOKENS=4096 API_KEY=abc password: hunter2",
        '{"token": "abc", "Authorization": "Bearer [REDACTED:GITHUB_TOKEN]"}',
        f"task-{TAIL} task-ant-colony-optimisation-for-routing sk-learn-compatible-estimators-list",
        "npm_config_registry_for_all_of_the_packages xoxb-your-token-goes-here ghp_",
        "a password, 1234 and x",
    ],
)
def test_short_secrets_and_ordinary_text_are_not_redacted(text):
    assert create_redactor("x", "1234", "password", "", " " * 20).redact_text(text) == text


def test_project_source_code_is_not_redacted():
    sources = [path.read_text() for path in (Path(__file__).parents[2] / "src").rglob("*.py")]
    assert redactor.redact_value(sources) is sources


def test_mask_that_replaces_its_stored_secret_is_rejected():
    stored = {"auth": SECRET, "note": "[REDACTED:GITHUB_TOKEN]"}
    with pytest.raises(ConflictError, match="config:KEY"):
        redactor.reject_write_back(redactor.redact_value(stored) | {"more": 1}, lambda: stored)
    redactor.reject_write_back(stored | {"more": "[REDACTED:OTHER]"}, lambda: stored)
    redactor.reject_write_back(MASK, lambda: None)
    redactor.reject_write_back([MASK, SECRET, 1], lambda: [MASK, SECRET])


def test_long_repetitive_secret_is_redacted():
    secret = "x" * 32_000
    assert SecretMatcher({secret: "KEY"}).redact_text(f"a {secret} b") == "a [REDACTED:KEY] b"

"""Which config rows are secrets by default, and which rows of an earlier release become secrets."""

import orjson
import pytest
from sqlalchemy import insert

from swarmlet.core.redaction import Redactor
from swarmlet.core.secret_patterns import SecretMatcher
from swarmlet.storage.engine import migrate_database, open_transaction, parse_url
from swarmlet.swarm.config.key_names import is_credential_name
from swarmlet.swarm.config.service import is_credential_value
from swarmlet.swarm.config.tables import config_entries
from tests.harness import Server

pytestmark = pytest.mark.slow

RANDOM_TEXT = "q7ZK2mXv9RtB4nLw8YcD1hFj6GsP3eUa"


def test_credential_word_anywhere_in_a_name_is_detected():
    secret_names = """STRIPE_KEY SIGNING_KEY DB_PWD GPG_PASSPHRASE DB_PASSWORD_PROD TOKEN_GITHUB SECRET_KEY_BASE
        PGPASSWORD stripeKey2 npm.auth sentry-dsn PROJECT_KEY_SECRET EXPORT_KEY SSHPASS DBPASS ENCRYPTIONKEY"""
    plain_names = "REGION MAX_TOKENS KEYBOARD MONKEY AUTHOR BYPASS_CACHE PATH SORT_KEY JIRA_PROJECT_KEY nextPageToken"
    assert [name for name in secret_names.split() if not is_credential_name(name)] == []
    assert [name for name in plain_names.split() if is_credential_name(name)] == []


@pytest.mark.parametrize(
    ("key", "value", "expected"),
    [
        ("BILLING", "sk_live_" + "a1" * 12, True),
        ("BILLING", RANDOM_TEXT, True),
        ("ALERTS", "https://hooks.slack.com/services/T0/B0/made-up", True),
        ("DATABASE", "Server=db;User Id=app;Password=made-up-1;", True),
        ("FEED", "https://example.test/feed?token=made-up-1", True),
        ("SHEET_ID", RANDOM_TEXT, False),
        ("COMMIT", "8b2f2ad0" * 5, False),
        ("MODEL", "meta-llama/Llama-3-Instruct-Turbo-Reference", False),
        ("DIRECTORY", "/srv/Projects/release2/BuildOutput/current", False),
    ],
)
def test_credential_values_are_detected_by_format(key, value, expected):
    assert is_credential_value(key, value, Redactor(SecretMatcher({}))) is expected


def test_env_path_returns_a_warning(set_config, key):
    assert "`envPath`" in set_config(key, "value", envPath=".env")["warning"]
    assert "warning" not in set_config(key, "changed")


def test_unclassified_credentials_become_secrets_once_and_explicit_rows_stay_plain(database_url, tmp_path):
    values = {"STRIPE_KEY": "made-up-stripe-1", "BILLING": RANDOM_TEXT, "DEMO_TOKEN": "explicit-1", "REGION": "north"}
    migrate_database(url := parse_url(database_url))
    with open_transaction(url) as connection:
        for key, value in values.items():
            row = {"id": key, "key": key, "value": orjson.dumps(value).decode(), "scope": "global", "scope_id": ""}
            times = dict.fromkeys(("created_at", "last_updated_at"), "2026-01-01T00:00:00.000Z")
            connection.execute(insert(config_entries).values(**row, **times, is_secret=False, export_to_env=True))
        connection.commit()

    with Server(tmp_path, database=database_url) as server:
        worker = server.add_agent()
        assert worker.request_json("GET", "/api/config/env")["env"] == {"DEMO_TOKEN": "explicit-1", "REGION": "north"}
        listed_values = {row["key"]: row["value"] for row in worker.call_tool("list-config")["configs"]}
        assert listed_values == values | {"STRIPE_KEY": "********", "BILLING": "********"}
        revealed = server.operator.call_tool("list-config", includeSecrets=True)["configs"]
        assert {row["key"]: row["value"] for row in revealed} == values
        server.operator.call_tool("set-config", key="BILLING", isSecret=False)
        server.stop()
        assert not [file for file in tmp_path.glob("*.db*") if b"made-up-stripe-1" in file.read_bytes()]
        server.start()
        assert worker.call_tool("get-config", key="BILLING")["configs"][0]["value"] == RANDOM_TEXT

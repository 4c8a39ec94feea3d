import sqlite3
from contextlib import closing, contextmanager

import psycopg


def is_on_sqlite(server):
    return not str(server.settings.get("database")).startswith("postgresql")


@contextmanager
def open_row_inserter(server):
    """Yield a function that inserts rows directly, with arbitrary timestamps and ids."""
    if is_on_sqlite(server):
        placeholder, connection = "?", sqlite3.connect(server.data / "swarmlet.db", isolation_level=None)
    else:
        placeholder, connection = "%s", psycopg.connect(server.settings["database"], autocommit=True)

    def insert(table, **values):
        placeholders = ", ".join([placeholder] * len(values))
        connection.execute(f"INSERT INTO {table} ({', '.join(values)}) VALUES ({placeholders})", list(values.values()))

    with closing(connection):
        yield insert


def run_query(client, sql, *params):
    return client.request_json("POST", "/api/db-query", {"sql": sql, "params": params})


def query_rows(client, sql, *params):
    return run_query(client, sql, *params)["rows"]


def query_values(client, sql, *params):
    return [value for (value,) in query_rows(client, sql, *params)]


def query_expecting_error(client, sql, *params, status=400):
    response = client.request("POST", "/api/db-query", {"sql": sql, "params": params})
    assert response.status_code == status, response.text[:2000]
    return response.json()


def explain_query(client, sql, *params):
    return " ".join(row[-1] for row in query_rows(client, f"EXPLAIN QUERY PLAN {sql}", *params))

"""A PostgreSQL role that may create tables, but not schemas."""

import psycopg
import pytest

from tests import postgres
from tests.conftest import require_postgres
from tests.durable.support import DurableRun
from tests.harness import Server

pytestmark = pytest.mark.slow


@pytest.mark.postgresql
def test_server_names_the_missing_privilege_and_works_once_it_is_granted(tmp_path):
    require_postgres()
    url = postgres.get_shared_cluster().create_database()
    server = Server(tmp_path, database=url)
    with psycopg.connect(url.replace("swarmlet@", "admin@"), autocommit=True) as admin:
        admin.execute(f"ALTER DATABASE {admin.info.dbname} OWNER TO admin")
        admin.execute("GRANT ALL ON SCHEMA public TO swarmlet")
        without_schema = server.run_command("serve")
        assert without_schema.returncode == 1
        assert "CREATE SCHEMA dbos AUTHORIZATION swarmlet;" in without_schema.stderr

        admin.execute("CREATE SCHEMA dbos")
        without_access = server.run_command("serve")
        assert without_access.returncode == 1
        grant = "GRANT USAGE, CREATE ON SCHEMA dbos TO swarmlet;"
        assert grant in without_access.stderr
        admin.execute(grant)
    with server:
        assert DurableRun(server.add_agent(), "return 6 * 7").wait_for_output() == 42

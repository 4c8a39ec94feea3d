"""A test app and its row operations."""

from tests.harness import create_unique_name

COLUMNS = {
    "title": {"kind": "string", "required": True},
    "status": {"kind": "enum", "enum": ["open", "closed"], "required": True, "default": "open", "index": True},
    "votes": {"kind": "number"},
    "urgent": {"kind": "boolean"},
    "due": {"kind": "date"},
}
QUERIES = {
    "open": {"model": "bug", "filter": {"status": "open"}, "sort": {"column": "votes", "dir": "desc"}, "limit": 2},
    "byVotes": {"model": "bug", "filter": {"votes": {"$param": "votes"}}},
}


class App:
    """An app with one model, `bug`."""

    def __init__(self, agent, columns=COLUMNS, **definition_fields):
        self.agent, self.id = agent, create_unique_name("app")
        self.path = f"/api/apps/{self.id}/models/bug/rows"
        agent.call_tool("app-upsert", name="Bugs */", **self.build_upsert_arguments(columns, **definition_fields))

    def build_upsert_arguments(self, columns, **definition_fields):
        return {"appId": self.id, "definition": {"models": {"bug": {"columns": columns}}, **definition_fields}}

    def create_rows(self, *rows):
        return self.agent.request_json("POST", f"{self.path}/bulk", {"rows": [{"values": row} for row in rows]})["rows"]

    def list_rows(self, **arguments):
        return self.agent.request_json("GET", self.path, arguments)

    def list_values(self, name, **arguments):
        return [row.get(name) for row in self.list_rows(**arguments)["rows"]]


def get_issue_paths(error):
    return [issue["path"] for issue in error["issues"]]

def list_effect_statuses(envelope):
    return [(effect["op"], effect["status"]) for effect in envelope["effects"]]


def list_tasks_with_prefix(agent, marker):
    rows = agent.call_tool("db-query", sql="select task from agent_tasks where task like ?", params=[f"{marker}%"])
    return sorted(row[0] for row in rows["rows"])


def get_kv_value(agent, key):
    entry = agent.call_tool("kv-get", key=key)["entry"]
    return entry and entry["value"]

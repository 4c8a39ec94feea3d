"""A workflow that a Slack message triggers, and that posts to Slack."""

from tests.durable.graphs import WorkflowRun, build_node, create_workflow


def test_operators_workflow_forwards_a_message_as_text(server, slack, conversation):
    operator, channel_id = server.operator, conversation.channel
    node = build_node(
        "tell", "notify", {"channel": "slack", "target": channel_id, "template": "Alert: {{trigger.text}}"}
    )
    trigger = {"type": "event", "eventName": "slack.message", "match": {"where": {"channel": channel_id}}}
    workflow = create_workflow(operator, node, triggers=[trigger])
    conversation.send_message("disk full <!channel>")
    (text,) = conversation.wait_for_posts(1)
    (run,) = operator.call_tool("list-workflow-runs", workflowId=workflow["id"])["runs"]
    output = WorkflowRun(operator, run["id"]).wait_for_output()["tell"]
    assert (text.startswith("Alert: disk full"), "<!channel>" in text) == (True, False)
    assert (output["sent"], output["messageId"]) == (True, slack.list_posts(channel_id)[0]["ts"])

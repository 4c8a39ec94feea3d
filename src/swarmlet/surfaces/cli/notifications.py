"""`swarmlet notification`."""

from typing import Annotated, Any

import typer

from swarmlet.surfaces.cli.client import Client, with_client
from swarmlet.surfaces.cli.console import AsJson, escape_text, print_json, print_table

app = typer.Typer(help="Send failures and questions to a webhook or to Slack.", no_args_is_help=True)

ChannelName = Annotated[str, typer.Argument(help="The channel's name or id.")]


@app.command("add")
@with_client
def add_channel(
    client: Client,
    name: str,
    webhook: Annotated[str | None, typer.Option(help="The URL to post to.")] = None,
    slack: Annotated[str | None, typer.Option(help="The id of the Slack channel to post in.")] = None,
    event: Annotated[
        list[str] | None, typer.Option(help="An event to send, instead of the default events. Repeat for more.")
    ] = None,
    as_json: AsJson = False,
) -> None:
    """Add a notification channel. A webhook's signing secret is printed only this once."""
    if bool(webhook) == bool(slack):
        raise typer.BadParameter("Pass either --webhook or --slack.")
    channel_type = "webhook" if webhook else "slack"
    channel = client.call_operation(
        "create_notification_channel", name=name, type=channel_type, url=webhook, channelId=slack, events=event
    )
    if as_json:
        return print_json(channel)
    secret_line = f"\nSecret:  {channel['secret']}" if webhook else ""
    return print(f"Channel: {escape_text(channel['name'])}\nId:      {channel['id']}{secret_line}")


@app.command("list")
@with_client
def list_channels(client: Client, as_json: AsJson = False) -> None:
    """List the notification channels."""
    channels = client.call_operation("list_notification_channels")["channels"]
    if as_json:
        return print_json({"channels": channels})
    return print_table(
        ("Name", "Destination", "Events", "Pending", "Last delivery"),
        map(_format_channel_row, channels),
        empty_message="No notification channels. Try `swarmlet notification add NAME --webhook URL`.",
    )


def _format_channel_row(channel: dict[str, Any]) -> tuple[object, ...]:
    destination = channel.get("url") or f"Slack {channel['channelId']}"
    events = ", ".join(name.removeprefix("post.") for name in channel.get("events", ["default"]))
    last_delivery = channel.get("lastError") or channel.get("lastDeliveredAt", "none")
    return channel["name"], destination, events, channel["pendingCount"], last_delivery


@app.command("events")
@with_client
def list_events(client: Client, as_json: AsJson = False) -> None:
    """List the events that a channel can select."""
    events = client.call_operation("list_notification_channels")["events"]
    if as_json:
        return print_json({"events": events})
    rows = (
        (event["name"].removeprefix("post."), "yes" if event["isDefault"] else "", event["description"])
        for event in events
    )
    return print_table(("Event", "Default", "Description"), rows, empty_message="No events.")


@app.command("test")
@with_client
def send_test_notification(client: Client, channel: ChannelName) -> None:
    """Send a test notification. Exits with status 1 unless it is delivered."""
    client.call_operation("test_notification_channel", id=channel)
    print("Delivered.")


@app.command("delete")
@with_client
def delete_channel(client: Client, channel: ChannelName) -> None:
    """Delete a notification channel and its pending notifications."""
    client.call_operation("delete_notification_channel", id=channel)
    print("Deleted.")

"""Notification channels: the list, and the form that adds one."""

from swarmlet.notifications.operations import (
    create_notification_channel,
    delete_notification_channel,
    list_notification_channels,
    send_test_notification,
)
from swarmlet.surfaces.dashboard.request import DashboardRequest, Routes
from swarmlet.surfaces.dashboard.response import DashboardResponse

_PATH = "/settings/notifications"

routes = Routes()
routes.register_action(f"POST {_PATH}/{{id}}/test", send_test_notification, "The test notification was delivered.")
routes.register_action(f"POST {_PATH}/{{id}}/delete", delete_notification_channel, "The channel is deleted.")


@routes.register_view(f"GET {_PATH}")
async def show_channels(request: DashboardRequest) -> DashboardResponse:
    return await request.render_page("notifications.html", **await request.call_operation(list_notification_channels))


@routes.register_view(f"POST {_PATH}")
async def add_channel(request: DashboardRequest) -> DashboardResponse:
    """The form has a checkbox for each event. If the defaults are checked, the channel also gets future defaults."""
    events = (await request.call_operation(list_notification_channels))["events"]
    selected_names = [event["name"] for event in events if event["name"] in request.form]
    fields = request.get_form_fields("name", "type", "url", "channelId")
    if selected_names != [event["name"] for event in events if event["isDefault"]]:
        fields["events"] = selected_names
    channel = await request.call_operation(create_notification_channel, **fields)
    if "secret" in channel:
        return request.render_dialog("signing_secret.html", channel=channel)
    return request.render_toast("The channel is added.")

from swarmlet.core.context import CallContext
from swarmlet.core.models import Result
from swarmlet.core.operations import Access, Shape, operation
from swarmlet.extensions import assets, bundles


class ValidBundle(Result):
    name: str
    events: list[str]
    """The events that its handlers subscribe to."""
    warnings: list[str] = []
    """The parts of the bundle that have no effect."""


@operation(
    "POST /api/extensions/validate",
    name="validate_extension",
    topic="extensions",
    access=Access.READ,
    tool="extension-validate",
    sdk={"extension_validate": Shape.TOOL},
    format_message=lambda bundle: f"The bundle {bundle.name} is valid. A lead can install it.",
)
async def validate_extension(call: CallContext, args: bundles.BundleArguments) -> ValidBundle:
    """Check a bundle as extension-install does, and store nothing. A worker may call this."""
    services, (bundle, warnings) = call.services, bundles.read_bundle(args.manifest, args.files)
    await bundles.check_types(services, bundle)
    async with services.extension_validation_lock:
        registrations = await bundles.check_loading(services, bundle, args.config or {})
        await assets.check_assets(call, bundle)
    events = list(dict.fromkeys(registration.event for registration in registrations))
    return ValidBundle(name=bundle["manifest"]["name"], events=events, warnings=warnings)

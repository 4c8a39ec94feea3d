"""The wire protocol of sandbox processes, and its limits. The guests implement it in `pipe.ts` and `pipe.py`.

A frame is one letter followed by NUL-separated UTF-8 fields. The two sides take turns: the server sends one frame, and
the guest sends any number of logs and calls, then one frame that ends its turn. Two server frames have no letter: the
initial setup frame and the reply to NEED_BUNDLE.
"""

from collections.abc import Sequence

import orjson

from swarmlet.core.absent_features import ABSENT_FEATURES
from swarmlet.sandbox.models import CallReply, SandboxJob

MEMORY_LIMIT_BYTES = 512 << 20
MAX_PAYLOAD_BYTES = 64 << 20
"""The limit for a result, and for the total arguments of all calls in flight."""
MAX_FRAME_BYTES = MAX_PAYLOAD_BYTES + 1024
MAX_LOG_BYTES = 1 << 20
MAX_READINGS_BYTES = 256 << 10
MAX_CALLS_IN_FLIGHT = 32
MAX_DURABLE_CALLS = 100_000
"""The in-flight limit of a durable run, whose steps may all be pending at once."""

SEPARATOR = b"\0"
RETURNED = b"returned"
LAZY_BUNDLES = (b"decorators", b"html", b"jq", b"shell", b"crypto", b"csv", b"date-fns", b"node", b"yaml", b"zod")
BLOCKING_CALLS = ("ctx.swarm.config.get", "ctx.connections")
"""The methods that a script calls without `await`."""


class ToGuest:
    RUN = b"R"
    """Slot, `{config, caller, modules}`, pin, args and source. The last and `modules` only for a new slot."""
    DESCRIBE = b"D"
    CHECK = b"K"
    """Both have the fields of RUN."""
    COMPACT = b"C"
    """Between runs: collect garbage, and reply READY. With the field `zod`, load zod first."""
    VALUE = b"V"
    """A call's id, and JSON."""
    MUST_READ = b"M"
    """A call's id, JSON, and a message."""
    THROW = b"T"
    """A call's id, nothing, and a message."""
    REPLIES = b"B"
    """For an ordinary TypeScript run: a JSON array of several frames of the three kinds above."""
    WAKE = b"W"
    AT = b"A"
    """For a journaled run: a timestamp, followed by VALUE, MUST_READ, THROW or WAKE."""
    END = b"E"
    """For a journaled run: end the run even if calls are pending."""
    SCOPE = b"S"
    """For an extension: a scope id, then a reply, WAKE, END, LOAD or HANDLE. Batched HANDLEs are one per line."""
    LOAD = b"L"
    """JSON: the source and the config."""
    HANDLE = b"H"
    """JSON: the handler's index, `ctx.event` and the event."""


class FromGuest:
    STDOUT = b"O"
    STDERR = b"E"
    CALL = b"C"
    """An id, a method, and JSON."""
    SCOPE = b"S"
    """From an extension: the id of the scope that the next frames belong to."""
    LOG = b"L"
    """From an extension: a level and a line."""
    READINGS = b"T"
    """New entries for `NondeterministicInputs.readings`."""
    WARNING = b"A"
    """A warning about the result that follows."""

    # The frames below end the guest's turn.
    READY = b"Y"
    TAINTED = b"X"
    """The previous run irreversibly changed a built-in, so this run was not started."""
    WAIT = b"W"
    """Milliseconds until the next timer, or empty. RETURNED from a durable run that has its result."""
    NEED_BUNDLE = b"N"
    """One of LAZY_BUNDLES."""
    BLOCKING_CALL = b"G"
    """A CALL of one of BLOCKING_CALLS, with an empty id. The guest blocks until its VALUE or THROW."""
    RESULT = b"R"
    FAILURE = b"F"


class ProtocolError(Exception):
    """The guest violated the protocol. The message is a noun phrase that describes the frame."""


def encode_setup_frame(methods: Sequence[str], **extra_fields: object) -> bytes:
    return orjson.dumps(
        {
            "methods": list(methods),
            "absentMethods": {feature.methods: feature.message for feature in ABSENT_FEATURES if feature.methods},
            "maxPayloadBytes": MAX_PAYLOAD_BYTES,
            "maxLogBytes": MAX_LOG_BYTES,
            "maxCallsInFlight": MAX_CALLS_IN_FLIGHT,
            **extra_fields,
        }
    )


def encode_pin_field(job: SandboxJob) -> bytes:
    if job.event_source is None:
        inputs = job.inputs
        return orjson.dumps({"seed": inputs.seed, "readings": inputs.readings, "durable": None}) if inputs else b""
    durable = job.durable and {**job.durable, "maxCallsInFlight": MAX_DURABLE_CALLS}
    return orjson.dumps({"seed": job.event_source.seed, "startedAt": job.event_source.started_at, "durable": durable})


def parse_wait_delay(milliseconds: bytes) -> int | None:
    if milliseconds and not (milliseconds.isdigit() and len(milliseconds) <= 16):
        raise ProtocolError("a malformed wait")
    return int(milliseconds) if milliseconds else None


def encode_reply_frame(call_id: bytes, reply: CallReply, prefix: bytes = b"") -> bytes:
    if reply.error_message is not None:
        return SEPARATOR.join((prefix + ToGuest.THROW + call_id, b"", encode_text(reply.error_message)))
    if reply.unread_error_message is not None:
        header = prefix + ToGuest.MUST_READ + call_id
        return SEPARATOR.join((header, reply.value, encode_text(reply.unread_error_message)))
    return SEPARATOR.join((prefix + ToGuest.VALUE + call_id, reply.value))


def encode_reply_batch(frames: Sequence[bytes]) -> bytes:
    """Return one frame that delivers all of the reply `frames`."""
    if len(frames) == 1:
        return frames[0]
    return ToGuest.REPLIES + orjson.dumps([frame.decode(errors="replace") for frame in frames])


def encode_text(text: str) -> bytes:
    return text.encode(errors="replace")

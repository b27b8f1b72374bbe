"""Protobuf's text format, however an editor saved it."""

import codecs
from typing import Any

from google.protobuf import descriptor_pool, text_format
from google.protobuf.message import DecodeError, EncodeError, Message

from tfvfs.formats._coding import Damage

_MAX_COMPLAINT = 200


def decode_text(data: bytes) -> str:
    """The text, without a BOM and with LF line ends. Stray bytes matter only inside strings."""
    if data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        text = data.decode("utf-16", errors="replace")
    else:
        text = data.decode("utf-8-sig", errors="surrogateescape")
    return text.replace("\r\n", "\n") if "\n" in text else text.replace("\r", "\n")


class _OurNames:
    """Text may spell out an ``Any`` under TensorFlow's name for its type; this finds ours."""

    def FindMessageTypeByName(self, name: str) -> Any:
        pool: Any = descriptor_pool.Default()
        return pool.FindMessageTypeByName("tfvfs." + name.removeprefix("tensorflow."))


def parse_text(data: bytes, message: Message, *, lenient: bool = False) -> None:
    """Fill ``message``. Unless ``lenient``, refuse to drop an unknown or a doubled field."""
    parse = text_format.Merge if lenient else text_format.Parse
    names: Any = _OurNames()
    try:
        parse(decode_text(data), message, allow_unknown_field=lenient, descriptor_pool=names)
        # What binary protobuf's limit on nesting would refuse later is refused now.
        type(message).FromString(message.SerializeToString())
    except (RecursionError, DecodeError, EncodeError) as error:
        raise Damage("it is nested too deeply") from error
    except (text_format.ParseError, ValueError) as error:
        # The complaint may quote a line of any length.
        complaint = str(error)
        if len(complaint) > _MAX_COMPLAINT:
            complaint = (
                f"{complaint[: _MAX_COMPLAINT // 2]} ... {complaint[-_MAX_COMPLAINT // 2 :]}"
            )
        printable = "".join(c if c.isprintable() else ascii(c)[1:-1] for c in complaint)
        where = "line " if getattr(error, "GetLine", lambda: None)() else ""
        raise Damage(where + printable.rstrip(".")) from error

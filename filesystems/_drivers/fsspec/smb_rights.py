"""Who may read a file on an SMB share, as its security descriptor says."""

from collections.abc import Mapping
from typing import Any

from smbclient._io import SMBRawIO
from smbprotocol import exceptions
from smbprotocol.file_info import InfoType
from smbprotocol.open import SMB2QueryInfoRequest, SMB2QueryInfoResponse, SMB2SetInfoRequest
from smbprotocol.security_descriptor import (
    AccessAllowedAce,
    AclPacket,
    SDControl,
    SMB2CreateSDBuffer,
)

from tfvfs.filesystems import Access
from tfvfs.status import PermissionDeniedError

_OWNER, _DACL = 0x1, 0x4
_READ_CONTROL, _WRITE_DAC = 0x20000, 0x40000
_READS, _EVERYTHING = 0x90000001, 0x1F01FF
_EVERYONE = "S-1-1-0"


def _open(path: str, rights: int, settings: Mapping[str, Any]) -> Any:
    file = SMBRawIO(path, "rb", "rwd", desired_access=rights, **settings)
    file.open()
    return file


def _send(file: Any, request: Any) -> Any:
    request["info_type"], request["file_id"] = InfoType.SMB2_0_INFO_SECURITY, file.fd.file_id
    tree = file.fd.tree_connect
    sent = file.fd.connection.send(request, tree.session.session_id, tree.tree_connect_id)
    return file.fd.connection.receive(sent)


def _unpacked(data: bytes) -> Any:
    descriptor = SMB2CreateSDBuffer()
    descriptor.unpack(data)
    return descriptor


def _descriptor(path: str, settings: Mapping[str, Any]) -> bytes | None:
    request, reply = SMB2QueryInfoRequest(), SMB2QueryInfoResponse()
    request["output_buffer_length"], request["additional_information"] = 65535, _OWNER | _DACL
    with _open(path, _READ_CONTROL, settings) as file:
        try:
            reply.unpack(_send(file, request)["data"].get_value())
        except exceptions.SMBResponseException:  # The share keeps none.
            return None
    return bytes(reply["buffer"].get_value())


def _readers(data: bytes) -> set[str]:
    """A descriptor without a list lets everybody in."""
    if (dacl := _unpacked(data).get_dacl()) is None:
        return {_EVERYONE}
    aces = [ace for ace in dacl["aces"].get_value() if isinstance(ace, AccessAllowedAce)]
    return {str(ace["sid"].get_value()) for ace in aces if ace["mask"].get_value() & _READS}


def access_of(path: str, settings: Mapping[str, Any]) -> Access | None:
    if (data := _descriptor(path, settings)) is None:
        return None
    return Access(0o644) if _EVERYONE in _readers(data) else Access(0o600, acl=data)


def _for_its_owner(owner: Any) -> bytes:
    ace, dacl, descriptor = AccessAllowedAce(), AclPacket(), SMB2CreateSDBuffer()
    ace["mask"], ace["sid"] = _EVERYTHING, owner
    dacl["aces"] = [ace]
    descriptor["control"].set_flag(SDControl.SELF_RELATIVE)
    descriptor["control"].set_flag(SDControl.DACL_PROTECTED)
    descriptor.set_dacl(dacl)
    return bytes(descriptor.pack())


def permit(
    path: str, settings: Mapping[str, Any], like: Access | None, limit: Access | None
) -> None:
    """A file that everybody may read is left with the share's own rights."""
    lists = {one.acl for one in (like, limit) if one and not one.is_public}
    if not lists or (own := _descriptor(path, settings)) is None:
        return
    owner = _unpacked(own).get_owner()
    wanted = (lists.pop() if len(lists) == 1 else None) or _for_its_owner(owner)
    if _readers(own) == _readers(wanted):
        return
    request = SMB2SetInfoRequest()
    request["additional_information"], request["buffer"] = _DACL, wanted
    try:
        with _open(path, _READ_CONTROL | _WRITE_DAC, settings) as file:
            _send(file, request)
    except (exceptions.SMBOSError, exceptions.SMBResponseException) as error:
        if _readers(own) - _readers(wanted) - {str(owner)}:
            raise PermissionDeniedError(
                "the share does not let us set who may read the file, and its own rights would "
                "let more people read; allow that, or make the original readable"
            ) from error

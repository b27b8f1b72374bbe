"""Runs gcp-storage-emulator: ``gcs_server.py PORT [--stock]``.

The emulator ignores preconditions, does not name the generation that it serves, and keeps ``a//b``
in the place of ``a/b``. Unless ``--stock`` is given, this mends all three. It serves one request at
a time, so a check and the change after it are one step.
"""

import hashlib
import logging
import socketserver
import sys
from http import HTTPStatus

from gcp_storage_emulator import server
from gcp_storage_emulator.exceptions import NotFound
from gcp_storage_emulator.handlers import objects


def object_name(request, storage):
    if "object_id" in request.params:
        return request.params["object_id"]
    if "upload_id" in request.query:
        return storage.get_resumable_file_obj(request.query["upload_id"][0])["name"]
    return request.data.get("meta", request.data)["name"]


def with_preconditions(handler):
    def handle(request, response, storage):
        try:
            found = storage.get_file_obj(
                request.params["bucket_name"], object_name(request, storage)
            )
            generation = found["generation"]
        except NotFound:
            generation = "0"
            if "object_id" in request.params:
                return handler(request, response, storage)
        query = {key: values[0] for key, values in request.query.items()}
        wanted = query.get("ifGenerationMatch") or query.get("ifSourceGenerationMatch")
        if wanted not in (None, generation):
            response.status = HTTPStatus.PRECONDITION_FAILED
        elif query.get("ifGenerationNotMatch") == generation:
            response.status = HTTPStatus.NOT_MODIFIED
        else:
            response["x-goog-generation"] = generation
            handler(request, response, storage)

    return handle


def main(port, *flags):
    logging.disable()
    socketserver.TCPServer.request_queue_size = 256
    guarded = (objects.download, objects.insert, objects.upload_partial, objects.delete)
    for _, handlers in () if "--stock" in flags else server.HANDLERS:
        for method, handler in handlers.items():
            if handler in (*guarded, objects.rewrite):
                handlers[method] = with_preconditions(handler)
    emulator = server.Server("127.0.0.1", int(port), in_memory=True, default_bucket="bucket")
    # It would write its whole index out again after each change.
    emulator._storage._write_config_to_file = lambda: None
    if "--stock" not in flags:
        emulator._storage._object_path = lambda bucket, name: (
            f"{bucket}/{hashlib.sha256(name.encode()).hexdigest()}"
        )
    emulator.run()


if __name__ == "__main__":
    main(*sys.argv[1:])

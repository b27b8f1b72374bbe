"""Runs moto's S3 alone: ``moto_server.py PORT``.

moto's own command asks of each request which of its services is meant, logs it, and starts a thread
for it. That takes as long as to answer it.
"""

import gc
import logging
import sys
from concurrent.futures import ThreadPoolExecutor

from moto.moto_server.werkzeug_app import MotoRequestHandler, create_backend_app
from werkzeug.serving import ThreadedWSGIServer


class Handler(MotoRequestHandler):
    def log_request(self, *arguments):
        pass


class Server(ThreadedWSGIServer):
    threads = ThreadPoolExecutor(256)

    def process_request(self, request, address):
        self.threads.submit(self.process_request_thread, request, address)


if __name__ == "__main__":
    logging.disable()
    application = create_backend_app("s3")
    application.debug = False
    gc.freeze()
    gc.set_threshold(20_000)
    Server("127.0.0.1", int(sys.argv[1]), application, Handler).serve_forever()

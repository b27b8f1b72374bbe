"""Python processes that start with TensorFlow imported, which saves each some seven seconds.

``preloaded.py ADDRESS`` imports it and listens. ``preloaded.py ADDRESS -c CODE ...`` and
``preloaded.py ADDRESS -m MODULE ...`` then behave as ``python`` would with those arguments. The
program runs in a fork of the listener, with the caller's streams, environment and folder, and ends
through the interpreter's own exit. Killing the caller kills it. Variables that Python or
TensorFlow read as they start have no effect, and death by signal N gives the status 128 + N.
"""

import gc
import json
import os
import runpy
import signal
import socket
import sys
import threading
import types


def call(address, arguments):
    with socket.socket(socket.AF_UNIX) as connection:
        connection.connect(address)
        socket.send_fds(connection, [b"."], [0, 1, 2])
        connection.sendall(json.dumps([arguments, dict(os.environ), os.getcwd()]).encode() + b"\n")
        status = int(connection.recv(16))
    return status if status >= 0 else 128 - status


def accept(address):
    """Returns in a new child for each caller."""
    import tensorflow  # noqa: F401

    gc.freeze()
    signal.signal(signal.SIGCHLD, signal.SIG_IGN)
    with socket.create_server(address, family=socket.AF_UNIX) as listener:
        print("ready", flush=True)
        while True:
            connection, _ = listener.accept()
            if not os.fork():
                signal.signal(signal.SIGCHLD, signal.SIG_DFL)
                return connection
            connection.close()


def watch(child, connection):
    def kill_if_the_caller_dies():
        connection.recv(1)
        os.kill(child, signal.SIGKILL)

    threading.Thread(target=kill_if_the_caller_dies, daemon=True).start()
    try:
        connection.sendall(b"%d" % os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]))
    finally:
        os._exit(0)


def serve(address):
    with accept(address) as connection, connection.makefile("rb") as request:
        streams = socket.recv_fds(connection, 1, 3)[1]
        (flag, program, *arguments), environ, folder = json.loads(request.readline())
        if child := os.fork():
            watch(child, connection)
    for number, stream in enumerate(streams):
        os.dup2(stream, number)
        os.close(stream)
    os.environ.clear()
    os.environ.update(environ)
    os.chdir(folder)
    sys.path[0], sys.argv = folder, [flag, *arguments]
    if flag == "-m":
        runpy.run_module(program, run_name="__main__", alter_sys=True)
    else:
        sys.modules["__main__"] = main = types.ModuleType("__main__")
        exec(program, vars(main))


if __name__ == "__main__":
    sys.exit(call(sys.argv[1], sys.argv[2:]) if sys.argv[2:] else serve(sys.argv[1]))

"""Serves a folder on loopback: ``file_servers.py http|ftp|sftp PORT FOLDER``."""

import asyncio
import logging
import os
import sys
import urllib.parse
import warnings

USER, PASSWORD = "user", "p@ss-word"


def http(port, folder):
    from aiohttp import web

    async def get(request):
        path = folder + urllib.parse.unquote(request.rel_url.raw_path)
        if os.path.isfile(path):
            return web.FileResponse(path)
        if not os.path.isdir(path):
            raise web.HTTPNotFound
        if not path.endswith("/"):
            return web.Response(status=301, headers={"Location": request.rel_url.raw_path + "/"})
        links = [urllib.parse.quote(e.name) + "/" * e.is_dir() for e in os.scandir(path)]
        page = "".join(f'<a href="{link}">link</a>' for link in ["../", "?sort=size", *links])
        return web.Response(text=page, content_type="text/html")

    application = web.Application()
    application.router.add_get("/{path:.*}", get)
    web.run_app(application, host="127.0.0.1", port=port, print=None, access_log=None)


def ftp(port, folder):
    from pyftpdlib.authorizers import DummyAuthorizer
    from pyftpdlib.handlers import FTPHandler
    from pyftpdlib.servers import FTPServer

    authorizer = FTPHandler.authorizer = DummyAuthorizer()
    authorizer.add_user(USER, PASSWORD, folder, perm="elradfmwM")
    authorizer.add_user("modeless", PASSWORD, folder, perm="elradfmw")
    authorizer.add_user("blind", PASSWORD, folder, perm="e")
    FTPHandler.auth_failed_timeout = 0
    FTPServer(("127.0.0.1", port), FTPHandler).serve_forever()


def sftp(port, folder):
    import asyncssh

    class Login(asyncssh.SSHServer):
        def password_auth_supported(self):
            return True

        def validate_password(self, username, password):
            return (username, password) == (USER, PASSWORD)

    async def serve():
        await asyncssh.listen(
            "127.0.0.1",
            port,
            server_factory=Login,
            server_host_keys=[asyncssh.generate_private_key("ssh-ed25519")],
            sftp_factory=lambda channel: asyncssh.SFTPServer(channel, chroot=folder),
            gss_host=None,
        )
        await asyncio.Event().wait()

    asyncio.run(serve())


if __name__ == "__main__":
    logging.disable()
    warnings.simplefilter("ignore")
    {"http": http, "ftp": ftp, "sftp": sftp}[sys.argv[1]](int(sys.argv[2]), sys.argv[3])

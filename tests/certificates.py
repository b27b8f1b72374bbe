"""A certificate authority for servers on loopback."""

import datetime
import ipaddress
import ssl

from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec

PEM = serialization.Encoding.PEM


class Authority:
    """``bundle`` is the file that a client trusts."""

    def __init__(self, folder):
        folder.mkdir(parents=True, exist_ok=True)
        self.folder, self.bundle = folder, folder / "ca.pem"
        self._key = ec.generate_private_key(ec.SECP256R1())
        self._name = x509.Name.from_rfc4514_string(
            f"CN=tfvfs tests {x509.random_serial_number():x}"
        )
        usage = x509.KeyUsage(True, False, False, False, False, True, True, False, False)
        root = self._sign(self._name, self._key, x509.BasicConstraints(True, None), usage)
        self.bundle.write_bytes(root)

    def _sign(self, name, key, *extensions):
        now, day = datetime.datetime.now(datetime.UTC), datetime.timedelta(days=1)
        public, serial = key.public_key(), x509.random_serial_number()
        builder = x509.CertificateBuilder(self._name, name, public, serial, now - day, now + day)
        identifiers = (
            x509.SubjectKeyIdentifier.from_public_key(public),
            x509.AuthorityKeyIdentifier.from_issuer_public_key(self._key.public_key()),
        )
        for extension in (*extensions, *identifiers):
            builder = builder.add_extension(extension, isinstance(extension, x509.BasicConstraints))
        return builder.sign(self._key, hashes.SHA256()).public_bytes(PEM)

    def issue(self, address="127.0.0.1"):
        """The files of a certificate and its key, named as MinIO wants them."""
        key, folder = ec.generate_private_key(ec.SECP256R1()), self.folder / address
        folder.mkdir(exist_ok=True)
        names = x509.SubjectAlternativeName([x509.IPAddress(ipaddress.ip_address(address))])
        subject = x509.Name.from_rfc4514_string("CN=server")
        (folder / "public.crt").write_bytes(self._sign(subject, key, names))
        (folder / "private.key").write_bytes(
            key.private_bytes(PEM, serialization.PrivateFormat.PKCS8, serialization.NoEncryption())
        )
        return folder / "public.crt", folder / "private.key"

    def server_context(self):
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        context.load_cert_chain(*self.issue())
        return context

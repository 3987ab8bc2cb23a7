"""Makes certificates, keys and revocation lists with the `openssl` command."""

import datetime
import ssl
import subprocess

import pika
import pika.exceptions

from support.broker import HOST, port

REFUSED = (pika.exceptions.AMQPConnectionError, ssl.SSLError, ConnectionError)
DAY = 24 * 60 * 60
CURRENT, EXPIRED, FUTURE = (-DAY, DAY), (-2 * DAY, -DAY), (DAY, 2 * DAY)
AUTHORITY = ("basicConstraints=critical,CA:TRUE", "keyUsage=keyCertSign,cRLSign")
CURVE = "ec -pkeyopt ec_paramgen_curve:P-256"
CA_CONFIG = """
[ca]
default_ca = own
[own]
database = {name}.index
crlnumber = {name}.number
new_certs_dir = .
rand_serial = yes
unique_subject = no
default_md = sha256
policy = any
[any]
"""


def moment(seconds_from_now):
    time = datetime.datetime.now(datetime.UTC) + datetime.timedelta(seconds=seconds_from_now)
    return time.strftime("%y%m%d%H%M%SZ")


class Pki:
    """A folder with NAME.pem and NAME.key for each certificate. `pki / file` is a path in it."""

    def __init__(self, folder):
        self.folder = folder

    def __truediv__(self, name):
        return self.folder / name

    def __str__(self):
        return str(self.folder)

    def openssl(self, command, *more):
        arguments = ["openssl", *command.split(), *more]
        result = subprocess.run(arguments, cwd=self.folder, capture_output=True, text=True)
        assert result.returncode == 0, result.stderr

    def _as_issuer(self, name, command):
        if not (self / f"{name}.cnf").exists():
            (self / f"{name}.cnf").write_text(CA_CONFIG.format(name=name))
            (self / f"{name}.index").touch()
            (self / f"{name}.number").write_text("01")
        self.openssl(f"ca -batch -config {name}.cnf -keyfile {name}.key {command}")

    def issue(self, name, issuer=None, extensions=None, dates=CURRENT, subject=None, key=CURVE):
        """With an empty tuple of extensions, the certificate is of version 1."""
        if extensions is None:
            names = f"subjectAltName=IP:{HOST},DNS:{name}.test,DNS:second.test"
            extensions = ("keyUsage=digitalSignature", names)
        request = f"req -utf8 -multivalue-rdn -newkey {key} -nodes -keyout {name}.key"
        self.openssl(f"{request} -out {name}.csr -subj", subject or f"/O=Shop/CN={name}")
        command = f"-notext -preserveDN -in {name}.csr -out {name}.pem"
        command += f" -startdate {moment(dates[0])} -enddate {moment(dates[1])}"
        command += f" -cert {issuer}.pem" if issuer else " -selfsign"
        if extensions:
            (self / f"{name}.ext").write_text("\n".join(extensions))
            command += f" -extfile {name}.ext"
        self._as_issuer(issuer or name, command)

    def revocation_list(self, issuer, *revoked, dates=CURRENT):
        """The text of a list of all that this issuer has revoked so far."""
        for name in revoked:
            self._as_issuer(issuer, f"-cert {issuer}.pem -revoke {name}.pem")
        period = f"-crl_lastupdate {moment(dates[0])} -crl_nextupdate {moment(dates[1])}"
        self._as_issuer(issuer, f"-cert {issuer}.pem -gencrl {period} -out {issuer}.crl")
        return (self / f"{issuer}.crl").read_text()

    def bundle(self, *names):
        """A file with these certificates."""
        path = self / ("+".join(names) + ".bundle")
        path.write_text("".join((self / f"{name}.pem").read_text() for name in names))
        return path

    def context(self, *chain, version=None):
        """For a client that trusts `ca`, and shows the certificates in `chain`."""
        context = ssl.create_default_context(cafile=self / "ca.pem")
        context.verify_flags &= ~ssl.VERIFY_X509_STRICT
        if chain:
            context.load_cert_chain(self.bundle(*chain), self / f"{chain[0]}.key")
        if version:
            context.minimum_version = context.maximum_version = version
        return context


def connect(broker, context, **options):
    ssl_options = pika.SSLOptions(context)
    return broker.connect(port=port(broker, "amqps"), ssl_options=ssl_options, **options)

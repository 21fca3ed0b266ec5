"""A private authority, and a certificate from it for loopback and *.example.test, as server and as client."""

import datetime
import ipaddress

from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec


def write_certificates(folder, *, key_identifiers=True):
    """Writes ca.pem, cert.pem and key.pem. Without key identifiers they are like those of older EKS clusters."""
    authority, key = ec.generate_private_key(ec.SECP256R1()), ec.generate_private_key(ec.SECP256R1())
    now, day = datetime.datetime.now(datetime.UTC), datetime.timedelta(days=1)

    def write(name, public, *extensions):
        subject, issuer = (x509.Name.from_rfc4514_string(f"CN={word}.example.test") for word in (name, "ca"))
        builder = x509.CertificateBuilder(issuer, subject, public, x509.random_serial_number(), now - day, now + day)
        identifiers = (
            x509.SubjectKeyIdentifier.from_public_key(public),
            x509.AuthorityKeyIdentifier.from_issuer_public_key(authority.public_key()),
        )
        for extension in (*(identifiers if key_identifiers else ()), *extensions):
            builder = builder.add_extension(extension, isinstance(extension, x509.BasicConstraints))
        (folder / f"{name}.pem").write_bytes(builder.sign(authority, hashes.SHA256()).public_bytes(pem))

    pem = serialization.Encoding.PEM
    folder.mkdir(parents=True, exist_ok=True)
    signs = x509.KeyUsage(False, False, False, False, False, True, True, False, False)
    write("ca", authority.public_key(), x509.BasicConstraints(True, None), signs)
    names = [x509.IPAddress(ipaddress.ip_address("127.0.0.1")), x509.DNSName("*.example.test")]
    write("cert", key.public_key(), x509.SubjectAlternativeName(names))
    secret = key.private_bytes(pem, serialization.PrivateFormat.PKCS8, serialization.NoEncryption())
    (folder / "key.pem").write_bytes(secret)
    return folder

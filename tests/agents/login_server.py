"""A scripted model server with OAuth, which is also the HTTPS proxy that answers for every vendor's host itself."""

import base64
import datetime
import json
import ssl
import threading
import time
from urllib.parse import parse_qsl

from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec
from vendor_apis import GeminiApi
from vendor_server import VendorServer, _RequestHandler

VENDOR_HOSTS = (
    "api.anthropic.com", "platform.claude.com", "auth.openai.com", "chatgpt.com",
    "oauth2.googleapis.com", "www.googleapis.com", "cloudcode-pa.googleapis.com",
)  # fmt: skip
CLAUDE_SCOPES = ["user:inference", "user:profile"]


def encode_jwt(**claims):
    claims["https://api.openai.com/auth"] = {"chatgpt_plan_type": "plus", "chatgpt_account_id": "dummy"}
    return f"e30.{base64.urlsafe_b64encode(json.dumps(claims).encode()).decode().rstrip('=')}.dummy"


def create_tls_context(ca_path):
    """Write a new certificate authority to `ca_path`, and return a server context for `VENDOR_HOSTS`."""
    key, now = ec.generate_private_key(ec.SECP256R1()), datetime.datetime.now(datetime.UTC)
    validity = datetime.timedelta(days=1)

    def build_certificate(subject, extension):
        names = (x509.Name.from_rfc4514_string(f"CN={name}") for name in ("test-ca", subject))
        builder = x509.CertificateBuilder(
            *names, key.public_key(), x509.random_serial_number(), now - validity, now + validity
        )
        return builder.add_extension(extension, False).sign(key, hashes.SHA256()).public_bytes(pem)

    pem, server_path = serialization.Encoding.PEM, ca_path.with_name("server.pem")
    ca_path.write_bytes(build_certificate("test-ca", x509.BasicConstraints(True, None)))
    server_path.write_bytes(
        build_certificate("server", x509.SubjectAlternativeName(map(x509.DNSName, VENDOR_HOSTS)))
        + key.private_bytes(pem, serialization.PrivateFormat.PKCS8, serialization.NoEncryption())
    )
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(server_path)
    return context


class LoginServer(VendorServer):
    def __init__(self, ca_path, work_script=(), *, rotates_refresh_token=True):
        super().__init__(work_script)
        self.RequestHandlerClass = _LoginRequestHandler
        self.tls_context = create_tls_context(ca_path)
        self.rotates_refresh_token = rotates_refresh_token
        self.refresh_token = "dummy-refresh-token-0"
        self.refresh_count = self.rejected_refresh_count = 0
        self.expiry_by_access_token = {}
        self.token_lock = threading.Lock()
        self.on_refresh = lambda: time.sleep(1)
        """Called after the refresh token is spent and before the response. The default widens the race."""

    def issue_access_token(self, lifetime_seconds):
        expiry_time = int(time.time() + lifetime_seconds)
        access_token = encode_jwt(exp=expiry_time, jti=len(self.expiry_by_access_token))
        self.expiry_by_access_token[access_token] = expiry_time
        return access_token

    def exchange_refresh_token(self, refresh_token):
        """Return the HTTP status and the body of the token endpoint's response."""
        with self.token_lock:
            if refresh_token != self.refresh_token:
                self.rejected_refresh_count += 1
                return 400, {"error": "invalid_grant"}
            self.refresh_count += 1
            response = {"access_token": self.issue_access_token(3600), "expires_in": 3600, "token_type": "Bearer"}
            if self.rotates_refresh_token:
                self.refresh_token = response["refresh_token"] = f"dummy-refresh-token-{self.refresh_count}"
        self.on_refresh()
        return 200, response | {"scope": " ".join(CLAUDE_SCOPES)}


class _CodeAssistApi(GeminiApi):
    def build_events(self, reply, body):
        return [{"response": event} for event in super().build_events(reply, body)]


class _LoginRequestHandler(_RequestHandler):
    def do_CONNECT(self):
        if self.path.partition(":")[0] not in VENDOR_HOSTS:
            self.send_json(403, {})
            return
        self.send_response(200)
        self.end_headers()
        self.close_connection = True
        time.sleep(0.1)  # Gemini CLI often resets a tunnel whose TLS handshake is answered immediately
        try:
            with self.server.tls_context.wrap_socket(self.connection, server_side=True) as connection:
                _LoginRequestHandler(connection, self.client_address, self.server)
        except ssl.SSLError:
            return  # the client exited

    def do_GET(self):
        if self.path.endswith("/accounts/check"):
            account = {"id": "dummy", "structure": "personal", "plan_type": "plus"}
            account |= {"workspace_backend_origin": "NO_CONSTRAINT", "account_routing_override": "NO_CONSTRAINT"}
            self.send_json(200, {"accounts": [account], "default_account_id": "dummy"})
        elif "upgrade" in self.headers:  # Codex falls back from WebSockets at once
            self.send_json(426, {})
        elif "/api/oauth/usage" in self.path:
            self.send_json(200 if self.is_authorized() else 401, {})
        else:
            super().do_GET()

    def do_POST(self):
        path = self.path.split("?")[0]
        if path.endswith("/token"):
            text = self.read_body()
            fields = json.loads(text) if text.startswith("{") else dict(parse_qsl(text))
            self.send_json(*self.server.exchange_refresh_token(fields.get("refresh_token")))
        elif not self.is_authorized():
            self.read_body()
            self.send_json(401, {"type": "error", "error": {"type": "authentication_error", "message": "expired"}})
        elif path.endswith("v1internal:streamGenerateContent"):
            self.send_scripted_reply(_CodeAssistApi(), json.loads(self.read_body())["request"], True)
        elif path.endswith(("/messages", "/responses")):
            super().do_POST()
        else:
            self.read_body()
            self.send_json(200, {"currentTier": {"id": "free-tier"}, "cloudaicompanionProject": "dummy", "scope": ""})

    def read_body(self):
        return self.rfile.read(int(self.headers.get("content-length", 0))).decode(errors="replace")

    def is_authorized(self):
        access_token = self.headers.get("authorization", "").removeprefix("Bearer ")
        return self.server.expiry_by_access_token.get(access_token, 0) > time.time()

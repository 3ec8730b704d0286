"""What may be shown of a URL's query.

A part that names the file is shown. A signature is left out, so that a renewed link is the same slide. Any other part
may be either, so a short hash stands for it: `?id=7&sig=abc&x=y` reads `?id=7#1f0c9a2e77`.
"""

import hashlib
import re
from urllib.parse import unquote

# S3, Google Cloud and CloudFront sign one file at a time.
_OF_ONE_FILE = re.compile(r"x-amz-.*|x-goog-.*|x-id|awsaccesskeyid|googleaccessid|response-.*")
# Azure's shared access signatures, and CloudFront's.
_OF_A_SERVICE = re.compile(r"s[a-z]|spr|srt|sip|sdd|ses|sk[a-z]{1,3}|s[au]oid|scid|rsc[a-z]|policy|key-pair-id")
_SECRET = re.compile(
    r".*(token|secret|passw|credential|signature|expir|session|api.?key|access.?key|hmac).*"
    r"|sig|sign|auth|authorization|jwt|key|code|pass|pwd?|pin|otp|ticket|nonce|exp"
)
_NAMING = re.compile(r"((slide|image|file|case|version)[_-]?)?(id|name)|slide|image|file|path|case|generation|alt")
_SMALL_NUMBER = re.compile(r"\d{1,3}")
_FILE_ENDING = re.compile(r"\.(?!(php|cgi|aspx?|ashx|jsp|do|pl|py|html?)$)\w+$", re.IGNORECASE)
_MARK = re.compile(r"#[0-9a-f]{10}$")


def shown(path: str, query: str, drops_signature: bool = True) -> str:
    """What follows `path` when the URL is written down."""
    parts = _parts(query)
    is_signed = has_signature(query)
    kept, signature, unknown = [], [], []
    for name, part in parts:
        value = part.partition("=")[2]
        if _SECRET.fullmatch(name) or _OF_ONE_FILE.fullmatch(name) or (is_signed and _OF_A_SERVICE.fullmatch(name)):
            signature.append(part)
        # A value can be a whole link, with a signature of its own.
        elif (_NAMING.fullmatch(name) and not re.search("[=@?]", unquote(value))) or _SMALL_NUMBER.fullmatch(value):
            kept.append(part)
        else:
            unknown.append(part)
    # In `download?token=abc`, only the token says which file is meant.
    is_named = kept or _FILE_ENDING.search(path) or any(_OF_ONE_FILE.fullmatch(name) for name, _ in parts)
    hidden = unknown if is_named and drops_signature else unknown + signature
    mark = hashlib.sha256(ascii(sorted(hidden)).encode()).hexdigest()[:10]
    return f"?{'&'.join(kept)}" * bool(kept) + f"#{mark}" * bool(hidden)


def has_signature(query: str) -> bool:
    return any(_SECRET.fullmatch(name) for name, _ in _parts(query))


def split_mark(text: str) -> tuple[str, str]:
    """A shown URL without its hash, and the hash with its sign."""
    found = _MARK.search(text)
    return (text[: found.start()], found[0]) if found else (text, "")


def for_neighbors(query: str) -> str:
    """The parts that may let other files of the same server be read, such as a token for a whole container."""
    parts = _parts(query)
    if any(_OF_ONE_FILE.fullmatch(name) for name, _ in parts):
        return ""
    return "&".join(part for name, part in parts if _SECRET.fullmatch(name) or _OF_A_SERVICE.fullmatch(name))


def _parts(query: str) -> list[tuple[str, str]]:
    """Each `name=value`, after its name in lower case."""
    return [(unquote(part.partition("=")[0]).lower(), part) for part in query.split("&") if part]

"""Finds the secrets that a run meets, and keeps them out of what is stored and out of child processes."""

import base64
import functools
import html
import importlib
import json
import os
import re
from collections.abc import Callable, Iterable, Iterator
from itertools import filterfalse, starmap
from typing import Any
from urllib.parse import parse_qsl, quote, quote_plus, unquote, urlsplit

from harness.encoding import text_hash

MASK = "[redacted]"
_NAMED_MASK = re.compile(r"\[redacted:(#?\w+)(?::(\w+))?\]")
"""Says where a replay finds a secret again, and how it was encoded: in a variable, or by its hash in a request."""

_KINDS_OF_KEY = "api|rapidapi|access|secret|private|subscription|auth|app|admin|master|consumer|license|functions"
"""A bare `key` is as often a cache's or a row's."""
SECRET_NAME = re.compile(
    rf"(^|[-_])(({_KINDS_OF_KEY})[-_]?key|(access|auth)?token|secret|jwt|pass|authorization|cookie|signature"
    r"|credentials?)$|passw(or)?d$|passphrase$|[-_]pwd$|-auth$|^authentication$",
    re.IGNORECASE,
)
"""Matches variables and headers that carry a credential."""
CREDENTIAL_FIELD = re.compile(
    r"(x[-_])?api[-_]?key|(access|auth|refresh|id)[-_]?token|client[-_]?(secret|assertion)|password", re.IGNORECASE
)
"""Matches fields and parameters that hold a credential, whatever their value looks like."""
_LIKELY_FIELD = re.compile(
    rf"(token|secret|jwt|passw(or)?d|passphrase|({_KINDS_OF_KEY})[-_]?key|authorization|credentials?"
    r"|(^|[-_])(pass|pwd|auth|cookie))$",
    re.IGNORECASE,
)
_FIELD_WORDS = ("token", "secret", "jwt", "pass", "pwd", "key", "auth", "cookie", "credential", "assertion")
_LIKELY_PARAMETER = re.compile(r"key|sig|code|auth|app_?id", re.IGNORECASE)
_CURSOR = re.compile(r"page|next|continuation|sync|cursor", re.IGNORECASE)
_IN_A_COMMAND = re.compile(
    r"(?i:bearer |(?:passw(?:or)?d|api[-_]?key)(?:[=\0]|: ?)|\0(?:-u|--user)\0[^\0:]*:)(?P<any>[^\s\0'\"&]+)"
    r"|(?i:token|secret)(?:[=\0]|: ?)(?P<generated>[^\s\0'\"&]+)"
)

# Never straight after `":`, where a mask would break the JSON around a number.
_BEFORE_CREDENTIAL = (
    r"""(?i:(bearer |(?:key|token|secret|passw(?:or)?d)(?:[\\"' ]*[=:][\\"' ]*|",")|(?://|-u","|-user",")[^/@\s]*:))"""
    r"""(?<!":)(?<!": )"""
)
_OUR_KEY = re.compile(r"(HARNESS(_\w+)?|RUNPOD|OPENAI|ANTHROPIC|GEMINI)_API_KEY")
_FILLER = (
    "any|anything|api|blank|change|changeme|dummy|empty|example|fake|here|key|lm|local|me|needed|no|none|not|null"
    "|ollama|openai|placeholder|required|sk|studio|test|token|unused|vllm|your|x+"
)
_PLACEHOLDER = re.compile(rf"(({_FILLER})([-_ .]|$))+|token-abc123|sk-1234|0+|1234(56?(78(90?)?)?)?", re.IGNORECASE)
"""What people set when a server wants no key: EMPTY, sk-no-key-required, token-abc123 and the like."""


_ENCODINGS: dict[str, Callable[[str], str]] = {
    "url": lambda text: quote(text, safe="", errors="backslashreplace"),
    "html": html.escape,
    "base64": lambda text: base64.b64encode(text.encode(errors="backslashreplace")).decode(),
    "json": lambda text: json.dumps(text)[1:-1],
}

_SHAPE_DETECTORS = (
    "aws.AWSKeyDetector azure_storage_key.AzureStorageKeyDetector discord.DiscordBotTokenDetector "
    "github_token.GitHubTokenDetector gitlab_token.GitLabTokenDetector jwt.JwtTokenDetector "
    "mailchimp.MailchimpDetector openai.OpenAIDetector pypi_token.PypiTokenDetector sendgrid.SendGridDetector "
    "slack.SlackDetector square_oauth.SquareOAuthDetector stripe.StripeDetector "
    "telegram_token.TelegramBotTokenDetector"
)
"""Those of detect-secrets that go by a key's own shape. Its others go by nearby words, and would mask ordinary text."""
_MORE_SHAPES = (
    r"(?:sk-(?:ant|proj|or|svcacct)-|sk-(?=[A-Za-z0-9]{32})|[rs]k_test_|whsec_|github_pat_|gsk_|xai-)[\w-]{24,}"
    r"|(?:hf|rpa|npm)_[A-Za-z0-9]{34,}|AIza[\w-]{35}|(?<=/api/webhooks/)\d{15,}/[\w-]{40,}"
    r"|(?<=hooks\.slack\.com)/(?:services|workflows|triggers)/[\w/]{20,}"
)
"""What it lacks: the keys of model providers above all, and a webhook's path, which a call stores without its host."""
_TOKEN_CHARACTERS = bytes(ord("a" if re.fullmatch(rb"[\w+/=.:@-]", bytes([byte])) else " ") for byte in range(256))
_LONG_TOKEN = b"a" * 20
_LONG_TOKENS = re.compile(_LONG_TOKEN + b"+")
_MAY_HOLD_A_KEY = re.compile(
    r"(?<![\w-])(?![0-9a-f-]+(?![\w-]))[\w-]{20}|eyJ|xox|/services/|/workflows/|/triggers/|Key="
)
_LONGEST_KEY = 8192
_PACKED_DATA = re.compile(rb"[A-Za-z0-9+/]{500,}+={0,2}")
"""Such as an embedding. Enough of those would hold a key's shape by chance, and a mask would change its numbers."""
_IN_CONTEXT = {
    "earer ": re.compile(r"[Bb]earer ([\w.~+/=-]{16,})"),
    "://": re.compile(r"://[^\s:/?#@\"\\]*:([^\s/?#@\"\\{}<>$]+)@"),
    "PRIVATE KEY-": re.compile(r"PRIVATE KEY-----((?:[A-Za-z0-9+/=\s]|\\[rn]){64,})-----END"),
}
_AFTER_ITS_NAME = re.compile(
    r"(?:(?i:api[-_]?(?:keys?|token)|(?:access|auth|refresh)[-_]?token|secret|passw(?:or)?d|authorization)"
    r"|[A-Z]_(?:KEY|TOKEN))"
    r"""[\\"'\]]* ?(?:[=:>,]|(?:\\r\\n|\r\n){2})[\\"'\[{ ]*(?:value[\\"': ]+)?(?:Basic |Token )?"""
    r"(?P<key>[\w+/.~=-]{16,}+)(?![(\[])",
    re.ASCII,
)
"""In any syntax: a connection string, a .env file, XML, a multipart form, a header's line, or JSON inside a string."""
_LONGEST_NAME = 48
_NO_WORD = re.compile(r"(?=[A-Za-z]*\d+[A-Za-z]+\d)[A-Za-z0-9]{12}")
"""Tells a key from an identifier in source code, such as `base64EncodedToken`."""

_CONTAINERS = (dict, list, tuple)
_GRAM = 8
_SOUGHT_ONE_BY_ONE = 64


class Secrets:
    """Masks each secret in the spellings that JSON, URLs and Basic authentication give it.

    A key that could be an ordinary word is masked only where it stands as a credential, since masking it
    everywhere would change prompts and replies. A placeholder is masked in error messages at most.
    """

    def __init__(self) -> None:
        self._known: set[str] = set()
        self._masks: dict[str, str] = {}
        """By spelling."""
        self._few: list[str] = []
        self._by_gram: dict[str, list[str]] = {}
        self._words: list[str] = []
        self._placeholders: frozenset[str] = frozenset()
        self._by_hash: dict[str, str] = {}
        self._variables: dict[Any, Any] | None = None
        self.read_environment()

    def __len__(self) -> int:
        return len(self._known)

    def __iter__(self) -> Iterator[str]:
        return iter(sorted(self._known))

    def read_environment(self) -> None:
        """Again whenever it has changed, as it does when a case calls `load_dotenv`."""
        # Comparing the variables undecoded takes a fiftieth of the time.
        variables = getattr(os.environ, "_data", os.environ)
        if variables == self._variables:
            return
        self._variables = dict(variables)
        for name, value, is_secret in filter(None, starmap(_read_variable, self._variables.items())):
            if is_secret:
                self.add(value, name)
            else:
                self.add_url(value)

    def add(self, secret: str, name: str | None = None) -> None:
        """`name` says where a replay finds it again."""
        secret = secret.strip()
        if secret in self._known or len(secret) < 4 or "[redacted" in secret:
            return
        if _PLACEHOLDER.fullmatch(secret):
            self._placeholders |= set() if secret.isalnum() else {secret}
            return
        if _could_be_ordinary(secret):
            self._masks[secret] = f"[redacted:{name}]" if name else MASK
            self._words.append(secret)
        else:
            for spelling, encoding in _spellings_of(secret).items():
                self._masks[spelling] = f"[redacted:{':'.join(filter(None, (name, encoding)))}]" if name else MASK
                self._seek(spelling)
        self._known.add(secret)

    def add_all(self, secrets: Iterable[str]) -> None:
        # A variable that was just set has the better name for its value.
        self.read_environment()
        for secret in secrets:
            self.add(secret)

    def add_fields(self, value: object, *, issued: bool = False) -> None:
        """Learns credentials by the names of their fields, at any depth.

        issued: the value is an answer. A replay cannot restore what is masked there, so plain words are left.
        """
        found = _in_fields(value)
        self.add_all(filterfalse(_could_be_ordinary, found) if issued else found)

    def add_body(self, text: str, *, issued: bool = False) -> None:
        """As `add_fields`, for JSON or a form."""
        lowered = text.lower()
        if not any(word in lowered for word in _FIELD_WORDS):
            return
        try:
            fields = json.loads(text)
        except ValueError, RecursionError:
            fields = [{name: value} for name, value in parse_qsl(text)] if " " not in text else None
        self.add_fields(fields, issued=issued)

    def add_command(self, words: list[str]) -> None:
        for found in _IN_A_COMMAND.finditer("\0".join(["", *words])):
            if not (secret := found["any"] or found["generated"]).startswith(("-", "$")):
                self.add_all([secret] if found["any"] or looks_generated(secret) else [])
        for word in words:
            if "://" in word:
                self.add_url(word)

    def add_shapes(self, text: str, *, from_the_code: bool = False) -> None:
        """Learns keys by their well-known shapes.

        from_the_code: a replay will meet the same text, and can restore the key from there. So a key that
        only its name gives away is taken too.
        """
        self.read_environment()
        for secret in _shaped(text, or_named=from_the_code):
            name = f"#{text_hash(secret)[:8]}"
            self._by_hash[name] = secret
            self.add(secret, name if from_the_code else None)

    def add_url(self, url: str) -> None:
        """Learns the credentials that a URL carries."""
        for secret in _in_url(url):
            self.add(secret)

    def mask(self, text: str) -> str:
        """For a call's stored copy. A mask names the secret's variable, so that a replay can restore it."""
        if not self._known:
            return text
        if found := self._spellings_in(text):
            for spelling in sorted(found, key=len, reverse=True):
                text = text.replace(spelling, self._masks[spelling])
        for word in self._words:
            if word in text:
                text = re.sub(rf"{_BEFORE_CREDENTIAL}{re.escape(word)}(?!\w)", rf"\1{self._masks[word]}", text)
        return text

    def restore(self, text: str) -> str:
        """Puts today's value of each variable in place of its mask. A mask whose variable is not set stays."""
        if "[redacted:" not in text:
            return text
        is_json = text.startswith(("{", "[", '"')) and not text.startswith("[redacted")

        def value_of(mask: re.Match[str]) -> str:
            value = self._by_hash.get(mask[1]) or _secret_variable(mask[1])
            if not value:
                return mask[0]
            encoded = _ENCODINGS.get(mask[2], str)(value)
            return _ENCODINGS["json"](encoded) if is_json else encoded

        return _NAMED_MASK.sub(value_of, text)

    def remove(self, text: str) -> str:
        """For all that no replay reads back. Every mask is alike, so a digest does not depend on which keys are set."""
        text = self.mask(text)
        return _NAMED_MASK.sub(MASK, text) if "[redacted:" in text else text

    def appear_in(self, content: bytes, *, or_masks: bool = False) -> bool:
        """With `or_masks`, a mask that names its variable counts too."""
        if not (self._known or (or_masks and b"[redacted:" in content)):
            return False
        text = content.decode(errors="surrogateescape")
        return (self.remove(text) if or_masks else self.mask(text)) != text

    def remove_within(self, value: Any, *, named: bool = False) -> Any:
        """As `remove`, or with `named` as `mask`, for every string in nested lists and dictionaries."""
        if isinstance(value, dict):
            return {self.remove_within(key, named=named): self.remove_within(value[key], named=named) for key in value}
        if isinstance(value, list | tuple):
            return [self.remove_within(item, named=named) for item in value]
        if isinstance(value, str):
            return self.mask(value) if named else self.remove(value)
        return value

    def remove_from_message(self, text: str) -> str:
        """For an error message, where a word that equals a key is that key."""
        self.add_shapes(text)
        for word in (*self._words, *self._placeholders):
            text = re.sub(rf"(?<!\w){re.escape(word)}(?!\w)", MASK, text)
        return self.remove(text)

    def child_environment(self) -> dict[str, str]:
        """This process's environment without any variable that is, or holds, a secret."""
        self.read_environment()
        return {
            name: value
            for name, value in os.environ.items()
            if not (SECRET_NAME.search(name) or value in self._known or self.appear_in(os.fsencode(value)))
        }

    def _seek(self, spelling: str) -> None:
        """A run may meet thousands of one-time tokens, and seeking each in every text would take quadratic time.

        Wherever a long spelling stands, one of its last few pieces begins at a multiple of their length.
        """
        if len(self._few) < _SOUGHT_ONE_BY_ONE or len(spelling) < 2 * _GRAM:
            self._few.append(spelling)
            return
        # From its end, since tokens of one kind begin alike.
        for start in range(len(spelling) - 2 * _GRAM + 1, len(spelling) - _GRAM + 1):
            self._by_gram.setdefault(spelling[start : start + _GRAM], []).append(spelling)

    def _spellings_in(self, text: str) -> list[str]:
        candidates = self._few
        if self._by_gram:
            grams = {text[start : start + _GRAM] for start in range(0, len(text), _GRAM)}
            candidates = candidates + [spelling for gram in grams for spelling in self._by_gram.get(gram, ())]
        return list(filter(text.__contains__, candidates))


@functools.lru_cache(maxsize=256)
def _in_url(url: str) -> list[str]:
    """A client asks the same one again and again, and each test reads those of the environment."""
    try:
        parts = urlsplit(url)
    except ValueError:
        return []
    found = []
    if parts.password or looks_generated(parts.username or "") or (parts.username and parts.scheme.startswith("http")):
        pair = unquote(f"{parts.username or ''}:{parts.password or ''}")
        found += [unquote(parts.password or parts.username or ""), base64.b64encode(pair.encode()).decode()]
    # A `+` in a query is a space to some servers, and part of the key to others.
    parameters = parse_qsl(parts.query) + parse_qsl(parts.query.replace("+", "%2B"))
    return [*found, *(value for name, value in parameters if is_key_parameter(name, value)), *_shaped(url)]


def _could_be_ordinary(secret: str) -> bool:
    is_word = secret.isalpha() and (secret.islower() or secret.isupper() or secret.istitle())
    return len(secret) < 8 or (len(secret) < 12 and is_word) or (len(secret) < 20 and secret.isdigit())


def _spellings_of(secret: str) -> dict[str, str]:
    """Each with the name of its encoding. One that reads as the secret, in JSON or out of it, has none."""
    # Encoders differ over padding and over which signs they escape.
    plain = {secret, secret.rstrip("=")} if len(secret) >= 16 else {secret}
    escaped = set(map(_ENCODINGS["json"], plain))
    in_json = escaped | {text.replace("/", "\\/") for text in escaped}
    for signs, digits in (("[<>&]", "04x"), ("[<>&'+]", "04X")):
        in_json |= {re.sub(signs, lambda sign: f"\\u{ord(sign[0]):{digits}}", text) for text in escaped}  # noqa: B023
    raw = secret.encode(errors="backslashreplace")
    spellings = {quote(raw): "url", quote_plus(raw): "url"} | {_ENCODINGS["json"](text): "json" for text in in_json}
    spellings |= {encode(secret): name for name, encode in _ENCODINGS.items()}
    return spellings | dict.fromkeys(plain | in_json, "")


def is_placeholder(key: str) -> bool:
    return bool(_PLACEHOLDER.fullmatch(key))


def looks_generated(value: str) -> bool:
    """Long, in one piece, and neither a path nor words."""
    if len(value) < 16 or value.startswith(("/", "http://", "https://")) or re.search(r"\s", value):
        return False
    return bool(re.search(r"\d", value) or len(re.findall("[a-z][A-Z]", value)) > len(value) / 6)


def is_key_parameter(name: str, value: str) -> bool:
    """In a query or a form. A bare `key` or `code` is often plain data, so its value decides."""
    # As in `user[password]`.
    if is_key_field(name.rstrip("]").rpartition("[")[2], value):
        return True
    may_be = _LIKELY_PARAMETER.fullmatch(name) or (SECRET_NAME.search(name) and not _CURSOR.search(name))
    return bool(may_be) and looks_generated(value)


@functools.lru_cache(maxsize=4096)
def is_credential_field(name: str) -> bool:
    return bool(CREDENTIAL_FIELD.fullmatch(name))


def is_key_field(name: str, value: str) -> bool:
    if not _may_be_a_key_field(name):
        return False
    is_sure = is_credential_field(name) or name.lower().endswith("password")
    return is_sure or (not _CURSOR.search(name) and looks_generated(value.rpartition(" ")[2]))


@functools.lru_cache(maxsize=4096)
def _may_be_a_key_field(name: str) -> bool:
    return is_credential_field(name) or bool(_LIKELY_FIELD.search(name))


def _in_fields(value: object) -> list[str]:
    found: list[str] = []
    pending, seen = [value], set()
    while pending:
        item = pending.pop()
        if not isinstance(item, _CONTAINERS) or id(item) in seen:
            continue
        seen.add(id(item))
        if not isinstance(item, dict):
            pending += item
            continue
        pending += item.values()
        for name, inner in item.items():
            text = inner.get("value") if isinstance(inner, dict) else inner
            if isinstance(text, str) and isinstance(name, str) and is_key_field(name, text):
                found += _keys_in(name.lower(), text)
    return found


def _keys_in(field: str, value: str) -> Iterable[str]:
    if field.endswith("cookie") and "=" in value.rstrip("="):
        return filter(looks_generated, (cookie.partition("=")[2] for cookie in value.split(";")))
    return [value.rpartition(" ")[2] if field == "authorization" or value.startswith("Bearer ") else value]


def _is_secrets_name(variable: str) -> bool:
    return bool(SECRET_NAME.search(variable)) or variable.upper().endswith(("_KEY", "_WEBHOOK", "_WEBHOOK_URL"))


def holds_secret(variable: str, value: str) -> bool:
    if _OUR_KEY.fullmatch(variable):
        return True
    if not _is_secrets_name(variable) or value.startswith(("/", "<", "~", ".")):
        return False
    if re.search("WEBHOOK|PASSW", variable, re.IGNORECASE):
        return len(value) >= 6
    return looks_generated(value) or bool(SECRET_NAME.search(variable) and not _could_be_ordinary(value))


@functools.lru_cache(4096)
def _read_variable(raw_name: str | bytes, raw_value: str | bytes) -> tuple[str, str, bool] | None:
    """None unless it is a secret or a URL. pytest changes a variable three times a test, and the rest stay."""
    name, value = os.fsdecode(raw_name), os.fsdecode(raw_value)
    is_secret = holds_secret(name, value)
    return (name, value, is_secret) if is_secret or "://" in value else None


def _secret_variable(name: str) -> str:
    """A cassette may be a stranger's, and must not read any variable that it likes."""
    return os.environ.get(name, "").strip() if _is_secrets_name(name) else ""


def _shaped(text: str, *, or_named: bool = False) -> list[str]:
    content = text.encode(errors="backslashreplace")
    found: list[str] = []
    # Every such key stands in a long token, and most text has none.
    if _LONG_TOKEN not in (classes := content.translate(_TOKEN_CHARACTERS)):
        return found
    for sign, pattern in _IN_CONTEXT.items():
        if sign in text:
            found += [secret for secret in pattern.findall(text) if re.search(r"\d", secret) and len(secret) >= 8]
    for run in _LONG_TOKENS.finditer(classes):
        if run.end() - run.start() <= _LONGEST_KEY and not _PACKED_DATA.fullmatch(content, *run.span()):
            # In JSON, the letter of an escape such as \n stands right before a key.
            start = run.start() + (content[run.start() - 1 : run.start()] == b"\\")
            found += _keys_by_shape(content[start : run.end()].decode())
            if or_named:
                found += _keys_by_name(content[max(0, start - _LONGEST_NAME) : run.end() + 1])
    return found


@functools.lru_cache(maxsize=4096)
def _keys_by_name(with_its_name: bytes) -> list[str]:
    """A conversation sends its tokens again in every turn."""
    return list(filter(_NO_WORD.search, _AFTER_ITS_NAME.findall(with_its_name.decode("latin-1"))))


@functools.lru_cache(maxsize=4096)
def _keys_by_shape(token: str) -> list[str]:
    """Loading the shapes takes a tenth of a small replay, and a URL, a time or a UUID does not need them."""
    if not _MAY_HOLD_A_KEY.search(token):
        return []
    return [key["key"].rstrip(".") for key in _shapes().finditer(token)]


@functools.cache
def _shapes() -> re.Pattern[str]:
    patterns = [_MORE_SHAPES]
    for module, _, detector in (name.partition(".") for name in _SHAPE_DETECTORS.split()):
        plugin = importlib.import_module(f"detect_secrets.plugins.{module}")
        patterns += [shape.pattern for shape in getattr(plugin, detector).denylist if "://" not in shape.pattern]
    # Some patterns find only a key's beginning, so the rest of its token is taken too.
    return re.compile(rf"(?:(?<![A-Za-z0-9])|(?=/))(?P<key>(?:{'|'.join(patterns)})[\w.=-]*)", re.ASCII)

"""Whether a short text is in the language that a model was asked for."""

import re

ANY = "any"
"""In place of a language, it turns the check off."""

_CODES = {
    "Arabic": "ar", "Bengali": "bn", "Bulgarian": "bg", "Catalan": "ca", "Chinese": "zh", "Croatian": "hr",
    "Czech": "cs", "Danish": "da", "Dutch": "nl", "English": "en", "Finnish": "fi", "French": "fr", "German": "de",
    "Greek": "el", "Hebrew": "he", "Hindi": "hi", "Hungarian": "hu", "Indonesian": "id", "Italian": "it",
    "Japanese": "ja", "Korean": "ko", "Malay": "ms", "Norwegian": "no", "Persian": "fa", "Polish": "pl",
    "Portuguese": "pt", "Romanian": "ro", "Russian": "ru", "Serbian": "sr", "Slovak": "sk", "Spanish": "es",
    "Swahili": "sw", "Swedish": "sv", "Tagalog": "tl", "Tamil": "ta", "Thai": "th", "Turkish": "tr",
    "Ukrainian": "uk", "Urdu": "ur", "Vietnamese": "vi",
}  # fmt: skip
NAMES = {code: name for name, code in _CODES.items()}

_MARGIN = 15
"""How far a language's log-likelihood may trail the best. A few words fit many languages almost equally well."""
_LATIN = re.compile(r"[A-Za-z\u00c0-\u024f\u1e00-\u1eff]+")
_OTHER_SCRIPTS = re.compile(r"[^\W\d_A-Za-z\u00c0-\u024f\u1e00-\u1eff]+")


def codes_in(language: str) -> list[str]:
    """Reads "ko", "pt-BR", "Brazilian Portuguese" and "Korean and English". Raises ValueError."""
    if language.lower() == ANY:
        return []
    if (code := re.split("[-_]", language.lower())[0]) in NAMES:
        return [code]
    if codes := [_CODES[word] for word in re.findall(r"\w+", language.title()) if word in _CODES]:
        return codes
    raise ValueError(f"{language!r} cannot be checked for. Name one of {', '.join(_CODES)}, or {ANY}")


def other_language(text: str, codes: list[str]) -> str | None:
    """The language that `text` is in, if that is clearly none of `codes`."""
    if not codes:
        return None
    # Loading its model takes most of a second.
    import py3langid

    # It weighs bytes, so two Korean words in brackets would outweigh an English sentence.
    if not text.isascii() and len(_LATIN.findall(text)) > 2 * len(_OTHER_SCRIPTS.findall(text)):
        text = _OTHER_SCRIPTS.sub("", text)
    best, score = py3langid.classify(text)
    if best in codes or any(code in codes and score - own <= _MARGIN for code, own in py3langid.rank(text)):
        return None
    return NAMES.get(best, "another language")

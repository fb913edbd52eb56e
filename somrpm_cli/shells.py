"""Expand and quote arguments on Windows, whose shells expand no wildcards and quote differently."""

import glob
import os
import re
import shlex
import sys

PLAIN_WORD = re.compile(r"[\w/\\.:=+-]+")
# PowerShell acts on these even inside double quotes. A dollar is safe at the end of a share's name.
NOT_IN_DOUBLE_QUOTES = re.compile(r'\$(?![/\\]|$)|[`"\u201c-\u201e]')
SINGLE_QUOTE = re.compile(r"['\u2018-\u201b]")


def expanded(argument: str) -> list[str]:
    """Expand ~, * and ? as sh would.

    Click would also expand brackets and variables, and so open scene1.hdr for scene[1].hdr.
    """
    if re.match(r"~([/\\]|$)", argument):
        argument = os.path.expanduser(argument)  # noqa: PTH111
    if not re.search(r"[*?]", argument):
        return [argument]
    return sorted(glob.glob(argument.replace("[", "[[]"))) or [argument]  # noqa: PTH207


def quoted(word: str) -> str:
    """Quote a word for this system's shells.

    On Windows that is both cmd and PowerShell, or only the latter where no form suits both.
    """
    if sys.platform != "win32":
        return shlex.quote(word)
    if PLAIN_WORD.fullmatch(word):
        return word
    if NOT_IN_DOUBLE_QUOTES.search(word):
        return "'" + SINGLE_QUOTE.sub(r"\g<0>\g<0>", word) + "'"
    return '"' + re.sub(r"\\+$", r"\g<0>\g<0>", word) + '"'  # or the last would escape the quote

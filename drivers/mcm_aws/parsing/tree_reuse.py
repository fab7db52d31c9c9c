"""Reads a long list faster, by reusing one item's tree for the next. For listings, and never for a last look.

Building each item's tree is most of the cost of a listing. If an item differs from one that the XML parser
has accepted only in plain text between the same tags, then it is well-formed too and has the same tree. So
that tree is used again, with the new texts. Anything else is left to the parser. An item that the last
listing had, byte for byte, is not read again at all.
"""

import re
from collections.abc import Callable, Iterable
from hashlib import sha256
from itertools import compress, count
from operator import ne
from typing import TypeVar
from xml.etree.ElementTree import Element, ParseError, fromstring

from mcm_aws.parsing.memo import Memo

T = TypeVar("T")
_MAX_TREES = 64


class _Tree:
    """A parsed item, and its XML split at each `<`, so that a token is a tag and the text after it."""

    def __init__(self, xml: str, tokens: list[str]) -> None:
        if "<!" in xml or "<?" in xml:
            raise ParseError("a comment, CDATA or an instruction would put tokens and elements out of step")
        self.item, self._tokens = fromstring(xml), tokens
        opening = (index for index, token in enumerate(tokens) if index and token[0] != "/")
        self._elements = {
            index: (element, f"{element.tag}>")
            for index, element in zip(opening, self.item.iter(), strict=True)
            if tokens[index].startswith(f"{element.tag}>")
        }

    def update(self, tokens: list[str]) -> bool:
        """Take the texts of an item with as many tokens. After False, this tree must not be used again."""
        elements = self._elements
        for index in compress(count(), map(ne, tokens, self._tokens)):
            if index not in elements:
                return False
            element, tag = elements[index]
            before, found, text = tokens[index].partition(tag)
            if before or not found or not text.isprintable() or "&" in text or ">" in text:
                return False
            element.text = text
        self._tokens = tokens
        return True


def read_leading_items(
    body: bytes, start: int, list_name: str, read: Callable[[Element], Iterable[T]], memo: Memo[T] | None
) -> tuple[list[T], bytes]:
    """What `read` makes of items from the front of the list, and `body[start:]` without those items.

    `start` is just after the root's opening tag. `read` must not hold on to an element.
    """
    head = rb"\s*(?:<requestId>[^<]*</requestId>\s*)?<%b>\s*(?=(<item>\s*<\w+>))" % list_name.encode()
    if not (opening := re.compile(head).match(body, start)):
        return [], body[start:]
    # This only guesses where an item ends. After a wrong guess the piece is not well-formed.
    boundary = rb"</item>\s*(?=%b|</%b>)" % (re.escape(opening[1]), list_name.encode())
    ends = re.compile(boundary).finditer(body, opening.end())
    position, trees, records = opening.end(), dict[int, _Tree](), list[T]()
    for end in ends:
        xml = body[position : end.end()]
        digest = sha256(xml).digest() if memo else b""
        if (made := memo.earlier.get(digest) if memo else None) is None:
            try:
                item = _parse_item(xml.decode(), trees)
            except (ParseError, UnicodeDecodeError):
                break
            made = tuple(read(item))
        if memo:
            memo.current[digest] = made
        records += made
        position = end.end()
    return records, body[start : opening.end()] + body[position:]


def _parse_item(xml: str, trees: dict[int, _Tree]) -> Element:
    tokens = xml.split("<")
    tree = trees.get(len(tokens))
    if not tree or not tree.update(tokens):
        if len(trees) == _MAX_TREES:
            trees.clear()
        tree = trees[len(tokens)] = _Tree(xml, tokens)
    return tree.item

"""Reads EC2's XML strictly, at a fraction of botocore's cost.

Fields that the driver does not use are skipped. Anything else that is not as expected is an error, because a
listing that is read wrongly could end early or lose a tag.
"""

import re
import sys
from collections.abc import Callable, Iterable, Mapping
from datetime import datetime
from types import MappingProxyType
from typing import TypeVar
from xml.etree.ElementTree import Element, ParseError, TreeBuilder, XMLParser

from mcm_aws.errors import UnreadableReplyError
from mcm_aws.parsing.memo import Memo
from mcm_aws.parsing.tree_reuse import read_leading_items

T = TypeVar("T")

_ROOT = re.compile(rb"\s*(?:<\?xml[^>]*\?>\s*)?<(\w+)Response(?:\s[^<>]*)?(?<!/)>")
_NAMESPACE = re.compile(rb"""(<\w+)\s+xmlns=(?:"[^"<]*"|'[^'<]*')""")
_MAYBE_FORBIDDEN = re.compile(
    rb"[\x00-\x08\x0b\x0c\x0e-\x1f]|\xef\xbf[\xbe\xbf]|&#(x[0-9a-fA-F]{1,8}|\d{1,8});"
)
# Only those that hold more than plain ASCII, so that an ordinary page costs no call for each tag.
_FREE_TEXT = re.compile(rb"<(?:[kK]ey|[vV]alue|description)>[ -%'-;=-~]*+[^<]+")
# Small enough that a chunk's elements are freed before the garbage collector ages them.
_CHUNK_BYTES = 8192


def parse_page(
    body: bytes,
    action: str,
    list_name: str,
    read_item: Callable[[Element], Iterable[T]],
    *,
    reuse_trees: bool,
    memo: Memo[T] | None = None,
) -> tuple[list[T], str]:
    """The records that `read_item` makes of the items of the list `list_name`, and the next page's token."""
    start = _ROOT.match(body)
    if not start or start[1] != action.encode():
        raise UnreadableReplyError("it is not the list that was asked for")
    first = start.end()
    if body.find(b"xmlns", first) >= 0:  # EC2 may repeat its namespace on nested elements.
        body, first = _NAMESPACE.sub(rb"\1", body[first:]), 0

    leading: list[T] = []
    if reuse_trees:
        leading, rest = read_leading_items(body, first, list_name, read_item, memo)
    else:
        rest = body[first:]
    records, token = _parse_content(replace_forbidden_characters(rest), action, list_name, read_item)
    return leading + records, token


def replace_forbidden_characters(body: bytes) -> bytes:
    """Put U+FFFD in place of each character in a tag or description that XML does not allow.

    Whoever may tag one instance could otherwise make every listing of the region unreadable. Anywhere else in
    a reply, such a character is still an error.
    """

    def replace(match: re.Match[bytes]) -> bytes:
        if number := match[1]:
            code = int(number[1:], 16) if number.startswith(b"x") else int(number)
            if code in (9, 10, 13) or 0x20 <= code < 0xD800 or 0xE000 <= code < 0xFFFE or code > 0xFFFF:
                return match[0]
        return "\N{REPLACEMENT CHARACTER}".encode()

    return _FREE_TEXT.sub(lambda element: _MAYBE_FORBIDDEN.sub(replace, element[0]), body)


def _parse_content(
    content: bytes, action: str, list_name: str, read_item: Callable[[Element], Iterable[T]]
) -> tuple[list[T], str]:
    """Parse what follows the root's opening tag."""
    builder = TreeBuilder()
    document = builder.start("document", {})  # gives access to the tree while it grows
    parser = XMLParser(target=builder)
    records: list[T] = []

    def read(items: list[Element]) -> None:
        for item in items:
            if item.tag != "item":
                raise UnreadableReplyError(f"<{list_name}> is not a list")
            records.extend(read_item(item))

    try:
        # Starting at the root leaves no place for a DTD, and saves expat a namespace on every name.
        parser.feed(f"<{action}Response>")
        root = document[0]
        for offset in range(0, len(content), _CHUNK_BYTES):
            parser.feed(content[offset : offset + _CHUNK_BYTES])
            if (growing := root.find(list_name)) is not None:
                read(growing[:-1])
                del growing[:-1]
        parser.close()
    except ParseError:
        raise UnreadableReplyError("its XML is broken or cut off") from None

    rest = child(root, list_name)
    # An unknown element here could be a token by another name, and the listing would end early.
    if rest is None or any(each.tag not in ("requestId", list_name, "nextToken") for each in root):
        raise UnreadableReplyError("it is not the list that was asked for")
    read(items_of(rest))
    return records, text(root, "nextToken")


def require_success(body: bytes, action: str) -> None:
    """Check the reply to a change."""
    is_reply = re.match(rb"\s*(?:<\?xml[^>]*\?>\s*)?<%bResponse[\s/>]" % action.encode(), body)
    if b"<unsuccessful>" in body and b"<item>" in body:  # how a call about several resources fails
        raise UnreadableReplyError("it says that the change failed")
    if not is_reply or b">false</return>" in body or not re.search(rb"(Response|/)>\s*$", body):
        raise UnreadableReplyError("it does not confirm the change")


def child(parent: Element | None, name: str) -> Element | None:
    found = () if parent is None else parent.findall(name)
    if len(found) > 1:
        raise UnreadableReplyError(f"<{name}> is repeated")
    return found[0] if found else None


def text(parent: Element | None, name: str) -> str:
    """The text of a child element; empty if there is none."""
    found = () if parent is None else parent.findall(name)
    if not found:
        return ""
    if len(found) > 1 or len(found[0]):
        raise UnreadableReplyError(f"<{name}> is repeated or is not text")
    return found[0].text or ""


def required(parent: Element | None, name: str) -> str:
    if value := text(parent, name):
        return value
    raise UnreadableReplyError(f"<{name}> is missing")


def number(parent: Element, name: str) -> int:
    value = text(parent, name) or "0"
    if not value.isdecimal():
        raise UnreadableReplyError(f"<{name}> is not a number")
    return int(value)


def items_of(parent: Element | None) -> list[Element]:
    if parent is None:
        return []
    items = parent.findall("item")
    if len(items) != len(parent) or (parent.text or "").strip():
        raise UnreadableReplyError(f"<{parent.tag}> is not a list")
    return items


def texts(parent: Element, list_name: str, name: str = "") -> list[str]:
    """The text of each item of a list, or of its child `name`, except where that is empty."""
    found = (text(each, name) if name else each.text for each in items_of(child(parent, list_name)))
    return [each for each in found if each]


def tags_of(item: Element) -> Mapping[str, str]:
    # Interned, because most resources of an account repeat the same few keys and values.
    pairs = items_of(child(item, "tagSet"))
    tags = {sys.intern(text(tag, "key")): sys.intern(text(tag, "value")) for tag in pairs}
    if "" in tags:
        raise UnreadableReplyError("a tag has no key")
    return MappingProxyType(tags)


def parse_time(value: str) -> datetime:
    try:
        moment = datetime.fromisoformat(value)
    except ValueError:
        raise UnreadableReplyError("a time is malformed") from None
    if moment.tzinfo is None:
        raise UnreadableReplyError("a time has no zone")
    return moment

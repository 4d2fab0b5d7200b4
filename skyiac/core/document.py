"""YAML values that remember where they were written.

Scalars stay the text that was typed (`007`, `no`, `1.10`), and get a type only when a reader asks for one.
"""

import re
from collections.abc import Callable, Collection, Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, TypeVar

import yaml

from skyiac.core.errors import InputError
from skyiac.core.text import shorten, suggest
from skyiac.core.textfile import read_text

Parsed = TypeVar("Parsed")

_MAX_DEPTH = 50
_MAX_MERGED_KEYS = 100_000
# What the parser's own message hides. Each is looked for on the line of the error and the one before it.
_COMMON_CAUSES = (
    (r"(^|\n) *\t[^\n]*$", "the line is indented with a tab", "Indent with spaces."),
    (r"(^|\n|:) *\xa0", "a no-break space stands for a space here or just above", "Type the space again."),
    (r"(^|\n)```[^\n]*$", "the line is a Markdown fence", "Delete it."),
)
_NULLS = ("", "~", "null", "Null", "NULL")
_BOOLEANS = {"true": True, "yes": True, "on": True, "false": False, "no": False, "off": False}


@dataclass(frozen=True)
class Value:
    content: "str | list[Value] | dict[str, Value] | None"
    origin: str  # `FILE:LINE`, or a flag
    key: str = ""

    def describe(self, problem: str) -> str:
        return f"{self.origin}: {self.key}: {problem}" if self.key else f"{self.origin}: {problem}"

    def error(self, problem: str, hint: str = "") -> InputError:
        return InputError(self.describe(problem), hint or "Correct it and try again.")

    def text(self) -> str:
        if not isinstance(self.content, str):
            raise self.error(f"expected a single value, and found {self._shape()}.")
        if "\0" in self.content:
            raise self.error("a NUL character cannot be passed to a program.")
        return self.content

    def parse(self, parser: Callable[[str], Parsed]) -> Parsed:
        try:
            return parser(self.text())
        except ValueError as error:
            raise self.error(f"{error}, and found `{shorten(self.text())}`.") from None

    def integer(self, lowest: int, highest: int) -> int:
        def whole_number(text: str) -> int:
            if not re.fullmatch(r"[0-9]{1,18}", text.strip()) or not lowest <= int(text) <= highest:
                raise ValueError(f"expected a whole number from {lowest} to {highest}")
            return int(text)

        return self.parse(whole_number)

    def boolean(self) -> bool:
        if self.text().lower() not in _BOOLEANS:
            raise self.error(f"expected true or false, and found `{shorten(self.text())}`.")
        return _BOOLEANS[self.text().lower()]

    def items(self) -> list["Value"]:
        """The entries of a list. A single value counts as a list of one."""
        if isinstance(self.content, list):
            return [replace(item, key=self.key) for item in self.content]
        return [] if self.content is None else [self]

    def entries(self) -> dict[str, "Value"]:
        if self.content is None:
            return {}
        if not isinstance(self.content, dict):
            raise self.error(f"expected `key: value` lines, and found {self._shape()}.")
        prefix = f"{self.key}." if self.key else ""
        return {name: replace(value, key=prefix + shorten(name)) for name, value in self.content.items()}

    def fields(self, known: Collection[str]) -> dict[str, "Value"]:
        """The entries that have a value. Any key that is not known is an error."""
        entries = self.entries()
        unknown = [
            value.describe(f"unknown key{suggest(name, known)}")
            for name, value in entries.items()
            if name not in known
        ]
        if unknown:
            raise InputError("\n".join(unknown[:10]), f"The keys here are: {', '.join(sorted(known))}.")
        return {name: value for name, value in entries.items() if value.content is not None}

    def _shape(self) -> str:
        shapes: dict[type, str] = {str: "a single value", list: "a list", dict: "`key: value` lines"}
        return shapes.get(type(self.content), "nothing")


def read_documents(path: Path) -> list[Value]:
    """The file's documents, without the empty ones."""
    text = read_text(path)
    events = yaml.parse(text, Loader=getattr(yaml, "CSafeLoader", yaml.SafeLoader))
    builder = _Builder(path, events)
    try:
        documents = [builder.build(next(events)) for e in events if isinstance(e, yaml.DocumentStartEvent)]
    except yaml.YAMLError as error:
        raise _syntax_error(path, text, error) from None
    return [document for document in documents if document.content is not None]


def read_document(path: Path) -> Value:
    first, *others = read_documents(path) or [Value(None, str(path))]
    if others:
        raise others[0].error("this file takes one YAML document, and a second starts here.")
    return first


def _syntax_error(path: Path, text: str, error: yaml.YAMLError) -> InputError:
    """Says where, without quoting the line, which may hold a secret."""
    hint = "Check the indentation, and quote values that contain `: ` or start with a symbol."
    if isinstance(error, yaml.MarkedYAMLError) and error.problem_mark:
        line, problem = error.problem_mark.line, error.problem
        if error.context_mark and error.context_mark.line != line:
            problem = f"{problem} ({error.context} that starts on line {error.context_mark.line + 1})"
        nearby = "\n".join(text.split("\n")[max(line - 1, 0) : line + 1])
        problem, hint = next(
            (cause[1:] for cause in _COMMON_CAUSES if re.search(cause[0], nearby)), (problem, hint)
        )
    else:
        control = re.search("[\x00-\x08\x0b\x0c\x0e-\x1f\x7f-\x84\x86-\x9f\ufffe\uffff]", text)
        line, problem = text.count("\n", 0, control.start() if control else 0), "it has a control character"
        hint = 'Remove it, or write it as an escape inside double quotes, such as "\\e".'
    return InputError(f"{path}:{line + 1}: not valid YAML: {problem}.", hint)


class _Builder:
    """An alias shares its anchor's value and is not copied, so a chain of aliases stays small."""

    def __init__(self, path: Path, events: Iterator[Any]) -> None:
        self.path = path
        self.events = events
        self.anchors: dict[str, Value] = {}
        self.merged_keys = 0

    def build(self, event: Any, depth: int = 0) -> Value:
        value = Value(None, f"{self.path}:{event.start_mark.line + 1}")
        if depth > _MAX_DEPTH:
            raise value.error(f"values are nested more than {_MAX_DEPTH} deep.")
        if isinstance(event, yaml.AliasEvent):
            if event.anchor not in self.anchors:
                raise value.error(f"no anchor `&{event.anchor}` is complete before this alias.")
            return self.anchors[event.anchor]
        if event.tag and event.tag != "!" and not event.tag.startswith("tag:yaml.org,2002:"):
            raise value.error("a value that starts with `!` is read as a YAML tag.", "Put it in quotes.")
        if isinstance(event, yaml.ScalarEvent):
            is_null = not event.style and event.tag != "tag:yaml.org,2002:str" and event.value in _NULLS
            value = replace(value, content=None if is_null else event.value)
        elif isinstance(event, yaml.SequenceStartEvent):
            value = replace(value, content=list(self._children(depth)))
        else:
            value = replace(value, content=self._mapping(self._children(depth)))
        if event.anchor:
            self.anchors[event.anchor] = value
        return value

    def _children(self, depth: int) -> Iterator[Value]:
        while not isinstance(event := next(self.events), yaml.CollectionEndEvent):
            yield self.build(event, depth + 1)

    def _mapping(self, children: Iterator[Value]) -> dict[str, Value]:
        own: dict[str, Value] = {}
        merged: dict[str, Value] = {}
        for key in children:
            name, value = key.text(), next(children)
            if name == "<<":
                for source in value.items():
                    merged = {**source.entries(), **merged}
                    self.merged_keys += len(merged) + 1
                    if self.merged_keys > _MAX_MERGED_KEYS:
                        raise key.error(f"merges add up to more than {_MAX_MERGED_KEYS:,} keys.")
            elif name in own:
                first_line = own[name].origin.rpartition(":")[2]
                raise key.error(
                    f"`{shorten(name)}` is already set on line {first_line}.", "Keep one of them."
                )
            else:
                own[name] = replace(value, origin=key.origin)
        return {**merged, **own}

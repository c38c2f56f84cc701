"""The Jinja2 in which chat templates run."""

from __future__ import annotations

import json
import sys
from datetime import datetime
from typing import Any

from chat_lines import Json, refuse

try:
    from jinja2 import ext, nodes, sandbox, utils
except ImportError:
    sys.exit(f"Jinja2 is missing. Install it with `{sys.executable} -m pip install jinja2`, or as python3-jinja2")


class Generation(ext.Extension):  # type: ignore[misc, unused-ignore]
    """{% generation %} only marks text. Masks do not rely on it, since most templates lack it."""

    tags = {"generation"}  # noqa: RUF012

    def parse(self, parser: Any) -> Any:  # noqa: ANN401
        line = next(parser.stream).lineno
        return nodes.Scope(parser.parse_statements(("name:endgeneration",), drop_needle=True), lineno=line)


class PublicNamespace(utils.Namespace):  # type: ignore[misc, unused-ignore]
    """Python itself would call an attribute such as __html__, outside the sandbox."""

    def __init__(self, /, *pairs: Any, **named: Any) -> None:  # noqa: ANN401
        utils.Namespace.__init__(self)
        for name, value in dict(*pairs, **named).items():
            self[name] = value

    def __setitem__(self, name: str, value: object) -> None:
        if str(name).startswith("_"):
            raise sandbox.SecurityError(f"a namespace cannot hold {name}")
        utils.Namespace.__setitem__(self, name, value)


def make_environment(now: datetime) -> sandbox.ImmutableSandboxedEnvironment:
    """With the settings, filters and functions that transformers gives to templates."""

    def tojson(value: object, ensure_ascii: bool = False, indent: int | None = None, **more: Any) -> str:  # noqa: ANN401
        layout = {"separators": more.pop("separators", None), "sort_keys": more.pop("sort_keys", False)}
        return json.dumps(value, ensure_ascii=ensure_ascii, indent=indent, **layout)

    def make_dict(*pairs: Any, **named: Any) -> Json:  # noqa: ANN401
        return dict(*pairs, **named)

    vars(make_dict)["fromkeys"] = dict.fromkeys
    environment = sandbox.ImmutableSandboxedEnvironment(
        trim_blocks=True, lstrip_blocks=True, extensions=[Generation, ext.loopcontrols]
    )
    environment.filters["tojson"] = tojson
    environment.globals.update(
        raise_exception=lambda message: refuse(f"the chat template refuses this conversation: {message}"),
        strftime_now=lambda layout: now.strftime(layout),
        dict=make_dict,
        namespace=PublicNamespace,
    )
    # Distributions mend old versions, so the number says nothing. This is the last hole that 3.1.6 closed.
    if environment.from_string('{{ ("{0.__class__}" | attr("format"))("") }}').render():
        sys.exit(f"this Jinja2's sandbox is unsafe. Upgrade it with `{sys.executable} -m pip install -U jinja2`")
    return environment

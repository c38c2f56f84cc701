"""Reads a line of JSON as the messages and variables that a chat template takes."""

from __future__ import annotations

import json
from collections.abc import Iterator
from typing import Any, NoReturn

Json = dict[str, Any]

ROLES = ("system", "developer", "user", "assistant", "tool", "ipython")
SHAREGPT_ROLES = {"human": "user", "gpt": "assistant", "function_call": "assistant", "observation": "tool"}
REASONING = ("reasoning_content", "thinking", "reasoning")


class BadInputError(Exception):
    pass


def refuse(message: object) -> NoReturn:
    raise BadInputError(str(message).rstrip("."))


def parse(text: str, what: str) -> Any:  # noqa: ANN401
    try:
        return json.loads(text)
    except ValueError as error:
        refuse(f"{what} is not JSON, at character {getattr(error, 'pos', 0) + 1}. Write one whole object on one line")
    except RecursionError:
        refuse(f"{what} nests too deeply. Keep only the conversation")


def objects(value: object, what: str) -> list[Json]:
    if not isinstance(value, list) or not all(isinstance(item, dict) for item in value):
        refuse(f"{what} must be a list of objects")
    return [{key: field for key, field in item.items() if field is not None} for item in value]


def read_call(call: Json, where: str) -> Json:
    function = call.get("function", call)
    if not isinstance(function, dict) or "name" not in function:
        refuse(f'{where} has a tool call with no "name". Add it')
    if "function" in call and "function" in function:
        refuse(f'{where} has a tool call with one "function" inside another. Keep one of them')
    if isinstance(function.get("arguments"), str):
        parse(function["arguments"] or "{}", f'"arguments" of {where}')
    return call


def read_message(message: Json, where: str) -> Json:
    if "from" in message:
        speaker = str(message.pop("from"))
        message = {"role": SHAREGPT_ROLES.get(speaker, speaker), "content": message.pop("value", None), **message}
        if speaker == "function_call":
            calls = parse(str(message.pop("content")), f"the function call in {where}")
            calls = objects(calls if isinstance(calls, list) else [calls], f"the function calls in {where}")
            message["tool_calls"] = [{"type": "function", "function": call} for call in calls]
    if message.get("role") not in ROLES:
        found = f"the unknown role {json.dumps(message['role'])}" if "role" in message else 'no "role"'
        refuse(f"{where} has {found}. Use one of {', '.join(ROLES)}")
    if calls := objects(message.pop("tool_calls", []), f'"tool_calls" of {where}'):
        message["tool_calls"] = [read_call(call, where) for call in calls]
    reasoning = next((message[key] for key in REASONING if key in message), None)
    if reasoning is not None:
        message = {"thinking": reasoning, **message, "reasoning_content": reasoning}
    content = message.get("content")
    is_result = message["role"] in ("tool", "ipython") and content is not None
    if isinstance(content, list) and all(isinstance(p, dict) and isinstance(p.get("text"), str) for p in content):
        message["content"] = "".join(part["text"] for part in content)
    elif content is None and (message.get("tool_calls") or reasoning):
        message["content"] = ""
    elif not isinstance(content, str) and not is_result:
        refuse(f'{where} has no text. Make its "content" a string, or a list of parts that all have "text"')
    if message.get("weight", 1) not in (0, 1):
        refuse(f'{where} has the "weight" {json.dumps(message["weight"])}. Use 0 or 1')
    return message


def read_conversation(line: str) -> tuple[list[Json], int, Json]:
    """The messages, the first that may count in the loss, and the template's other variables."""
    if line.lstrip().startswith("["):
        refuse("the line begins a JSON array. Write one conversation on each line, as `jq -c '.[]'` does")
    row = parse(line, "the line")
    if not isinstance(row, dict):
        refuse("the line is not a JSON object. Write one conversation on each line")
    row = objects([row], "")[0]

    def listed(key: str, role: str) -> list[Json]:
        return [{"role": role, "content": row[key]}] if isinstance(row[key], str) else objects(row[key], f'"{key}"')

    key = "messages" if "messages" in row else "conversations"
    if key in row:
        history, rest = [], objects(row[key], f'"{key}"')
    elif "prompt" in row and "completion" in row:
        history, rest = listed("prompt", "user"), listed("completion", "assistant")
    else:
        refuse('the line has no conversation. Give it "messages", "conversations", or "prompt" and "completion"')
    messages = [read_message(message, f"message {number}") for number, message in enumerate(history + rest, 1)]
    if row.get("system") and messages and messages[0]["role"] != "system":
        messages.insert(0, read_message({"role": "system", "content": row["system"]}, '"system"'))
    elif row.get("system") and messages and messages[0]["content"] != row["system"]:
        refuse('"system" differs from the system message that begins the conversation. Keep one of them')
    variables = row.get("chat_template_kwargs", {})
    if not isinstance(variables, dict):
        refuse('"chat_template_kwargs" must be an object')
    for key in ("tools", "documents"):
        value = parse(row[key] or "[]", f'"{key}"') if isinstance(row.get(key), str) else row.get(key)
        if value:
            objects(value, f'"{key}"')
            variables[key] = value
    return messages, max(len(messages) - len(rest), 1), variables


def spellings(messages: list[Json]) -> Iterator[list[Json]]:
    """Templates differ on a call's arguments, an object or its JSON, and on the text beside it, empty or null."""

    def spelt_call(call: Json, kind: type) -> Json:
        if "function" in call:
            return {**call, "function": spelt_call(call["function"], kind)}
        given = call.get("arguments")
        if kind is dict and isinstance(given, str):
            return {**call, "arguments": json.loads(given or "{}")}
        if kind is str and isinstance(given, dict):
            return {**call, "arguments": json.dumps(given, ensure_ascii=False)}
        return call

    def spelt(message: Json, kind: type, empty: str | None) -> Json:
        if "tool_calls" not in message:
            return message
        calls = [spelt_call(call, kind) for call in message["tool_calls"]]
        return {**message, "content": message["content"] or empty, "tool_calls": calls}

    for empty in ("", None):
        for kind in (dict, str):
            yield [spelt(message, kind, empty) for message in messages]

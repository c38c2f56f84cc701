"""Puts conversations through a model's chat template, and finds what the model would generate in each.

Weft holds this program in its binary, and talks to it in lines of JSON on descriptor 3. An empty line says that it has
started. Weft's first line is the setup, and each later one is "train" or "prompt", a space, and a conversation. An
answer is any number of lines with a "prompt", and then one without. Text goes out as a list of pieces, cut inside each
control token that must stay text.
"""

from __future__ import annotations

import json
import os
import re
import resource
import signal
import traceback
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from datetime import datetime
from typing import Any, NoReturn

from chat_lines import BadInputError, Json, read_conversation, refuse, spellings
from chat_sandbox import make_environment

# Stand-ins for a message's text, by which its place in a rendering is found.
REPLY, ANCHOR = "WeftReply7f3a", "WeftAnchor7f3a"
ANOTHER = "Give another with --chat-template"


def any_of(tokens: Iterable[str]) -> str:
    return "|".join(map(re.escape, sorted(tokens, key=len, reverse=True))) or "(?!)"


def shared(first: str, *others: str) -> int:
    return len(os.path.commonprefix([first, *others]))


def refuse_after(opening: str, number: int) -> NoReturn:
    refuse(
        f"message {number} cannot follow the generation prompt, which ends with {json.dumps(opening)}. If it has "
        "reasoning, remove that, or turn reasoning on with --chat-template-kwargs"
    )


def culprit(error: Exception) -> str:
    """An error is the template's only if it has come through Jinja2."""
    frames = (frame for frame, _ in traceback.walk_tb(error.__traceback__))
    in_jinja = any(frame.f_globals.get("__name__", "").startswith("jinja2") for frame in frames)
    return "the chat template" if in_jinja else "Weft"


class Cutter:
    """Marks a place inside each control token of a text, so that the tokenizer does not see it whole."""

    def __init__(self, line: str) -> None:
        lowered = line.lower()
        free = (code for code in range(0xE000, 0xF900) if chr(code) not in line and f"u{code:x}" not in lowered)
        code = next(free, None)
        if code is None:
            refuse("the line has every private-use character from U+E000 to U+F8FF. Remove them")
        self.mark = chr(code)

    def protect(self, value: Any, tokens: re.Pattern[str]) -> Any:  # noqa: ANN401
        if isinstance(value, dict):
            return {self.protect(key, tokens): self.protect(item, tokens) for key, item in value.items()}
        if isinstance(value, list):
            return [self.protect(item, tokens) for item in value]
        if not isinstance(value, str):
            return value
        cuts = set()
        for found in tokens.finditer(value):
            word = re.match(r".*[^\W_](?=[\W_])", found[1])  # where a word ends, tokenizers cut anyway
            cuts.add(found.start() + (word.end() if word else 1))
        ends = sorted(cuts)
        return self.mark.join(value[begin:end] for begin, end in zip([0, *ends], [*ends, len(value)]))

    def pieces(self, text: str) -> list[str]:
        return text.replace(f"\\u{ord(self.mark):x}", self.mark).split(self.mark)  # tojson may have escaped it


class Renderer:
    def __init__(self, setup: Json) -> None:
        soft, hard = resource.getrlimit(resource.RLIMIT_AS)
        if soft == resource.RLIM_INFINITY or soft > setup["memory"]:
            resource.setrlimit(resource.RLIMIT_AS, (setup["memory"], hard))
        self.most_work = setup["replies_times_bytes"]
        environment = make_environment(datetime.fromtimestamp(setup["time"]))
        self.seconds = setup["seconds"]
        self.variables = {"tools": None, "documents": None, **setup["variables"]}
        used = (name for name in ("default", "tool_use") if name in setup["templates"])
        self.templates = {name: environment.from_string(setup["templates"][name]) for name in used}
        self.token = re.compile(any_of(setup["tokens"]))
        self.ends = set(setup["ends"])

        exchange = [{"role": "user", "content": ANCHOR}, {"role": "assistant", "content": REPLY}]
        try:
            self.render(exchange, {})
        except BadInputError:
            exchange.insert(0, {"role": "system", "content": ANCHOR})
        self.end = self.ending(exchange[:-1], {})[0]
        going_on = self.render([*exchange, exchange[-2]], {}, prompts=True)
        self.next_turn_ends = not self.end  # as with GLM's, whose model stops by writing the next role's token
        self.end = self.end or self.first_end(going_on.partition(REPLY)[2].partition(ANCHOR)[0])
        self.ends |= {self.end} - {""}
        markers = self.token.findall(going_on)  # which some tokenizers do not call special
        self.typed_control = re.compile(f"(?=({any_of({*setup['special'], *markers, *self.ends})}))")
        self.typed_end = re.compile(f"(?=({any_of(self.ends)}))")

    def render(self, messages: list[Json], variables: Json, prompts: bool = False) -> str:
        signal.setitimer(signal.ITIMER_PROF, self.seconds)  # which ends this process, even if Weft is gone
        name = "tool_use" if variables.get("tools") and "tool_use" in self.templates else "default"
        given = {**self.variables, **variables, "messages": messages, "add_generation_prompt": prompts}
        return str(self.templates[name].render(given))

    def first_end(self, text: str) -> str:
        return next((token for token in self.token.findall(text) if token in self.ends), "")

    def ending(self, history: list[Json], variables: Json) -> tuple[str, str]:
        """The token that ends a plain reply, and what the template writes after it. Both are empty if it has none."""
        _, found, closing = self.render([*history, {"role": "assistant", "content": REPLY}], variables).rpartition(
            REPLY
        )
        adjacent = [self.token.search(closing)] if found else [None]
        while (last := adjacent[-1]) and last[0] not in self.ends:
            adjacent.append(self.token.match(closing, last.end()))
        end = adjacent[-1] or adjacent[0]
        return (end[0], closing[end.end() :]) if end else ("", "")

    def realign(self, history: list[Json], message: Json, variables: Json) -> tuple[str, str]:
        """For a template whose history does not go on from its prompt: the reply, and the text only the prompt has.

        The renderings are compared from the end of the message before, since earlier ones may have been rewritten.
        """
        history = [*history[:-1], {**history[-1], "content": f"{history[-1]['content']}{ANCHOR}"}]
        texts = [
            self.render(history, variables, prompts=True),
            self.render([*history, message], variables),
            self.render([*history, {"role": "assistant", "content": REPLY}], variables),
        ]
        if not all(ANCHOR in text for text in texts):
            refuse(f"the chat template leaves out message {len(history)}, so the reply to it cannot be found")
        prompt, whole, plain = (text.rpartition(ANCHOR)[2] for text in texts)
        start = shared(prompt, whole, plain)
        start = next((found.start() for found in self.token.finditer(prompt) if start in range(*found.span())), start)
        if plain.startswith(prompt) and prompt[start:].strip():
            refuse_after(prompt[start:], len(history) + 1)
        return whole[start:], prompt[start:]

    def check_calls(self, history: list[Json], message: Json, variables: Json) -> None:
        names = [f"{ANCHOR}x{number}x" for number in range(len(message["tool_calls"]))]
        calls = [
            {**call, "function": {**call["function"], "name": name}} if "function" in call else {**call, "name": name}
            for call, name in zip(message["tool_calls"], names)
        ]
        text = self.render([*history, {**message, "tool_calls": calls}], variables)
        if not all(name in text for name in names):
            refuse(f"the chat template leaves out a tool call of message {len(history) + 1}. {ANOTHER}")

    def end_from_next_turn(self, messages: list[Json], variables: Json, whole: str) -> str:
        if "tool_calls" not in messages[-1]:
            return self.end
        answered = self.render([*messages, {"role": "tool", "content": "0"}], variables)
        return self.first_end(answered[shared(whole, answered) :]) or self.end

    def without_opening(self, body: str, opening: str, number: int) -> str:
        """What the prompt has written already is not generated again."""
        tokens = list(self.token.finditer(opening))
        for start in (0, *(found.start() for found in tokens)):
            written = opening[start:].strip()
            if written and body.lstrip().startswith(written):
                return body.lstrip().removeprefix(written).removeprefix(opening[len(opening.rstrip()) :])
        if tokens and body.lstrip().startswith(tokens[0][0]):
            refuse_after(opening, number)
        return body

    def turn(self, history: list[Json], message: Json, variables: Json, trailer: str) -> tuple[str, str, str]:
        """The prompt, what the model would generate after it, and the last token of that with all that follows."""
        number, content = len(history) + 1, (message["content"] or "").strip()
        if not (content or message.get("tool_calls") or message.get("reasoning_content")):
            refuse(f"message {number} is an empty reply. Write the reply, or remove the message")
        prompt = self.render(history, variables, prompts=True)
        whole = self.render([*history, message], variables)
        text, opening = whole[len(prompt) :], ""
        if not whole.startswith(prompt):
            text, opening = self.realign(history, message, variables)
        if self.next_turn_ends:
            text += self.end_from_next_turn([*history, message], variables, whole)
        reply = text.removesuffix(trailer).rstrip()
        end = next((found[0] for found in self.token.finditer(reply) if found.end() == len(reply)), None)
        if end is None:
            refuse(f"the chat template puts no token after message {number} to end it. {ANOTHER}")
        body, after = reply.removesuffix(end), text[len(reply) :]
        if early := self.first_end(body):
            refuse(f"the chat template puts {early} inside message {number}, where the model would stop. {ANOTHER}")
        if content != body.strip() and content.endswith(body.strip()):
            body = content  # the template has cut off reasoning, which the model does generate
        return prompt, self.without_opening(body, opening, number) + end, end + after

    def as_template_takes(self, ways: Iterator[list[Json]], variables: Json) -> list[Json]:
        """The first of these spellings of a conversation in which the template writes all tool calls."""
        errors = []
        for messages in ways:
            try:
                for at, message in enumerate(messages):
                    if at > 0 and "tool_calls" in message:
                        self.check_calls(messages[:at], message, variables)
                        self.turn(messages[:at], message, variables, self.ending(messages[:at], variables)[1])
                return messages
            except Exception as error:
                errors.append(error)
        raise errors[0]

    def is_left_open(self, prompt: str, reply: str) -> bool:
        tag = re.search(r"<(\w+)>\s*\Z", prompt[-64:])
        return bool(tag and self.token.fullmatch(f"</{tag[1]}>") and f"</{tag[1]}>" not in reply)

    def check_shown(self, history: list[Json], variables: Json, prompt: str, notes: Counter[str]) -> None:
        for role in sorted({message["role"] for message in history} - {"user", "assistant"}):
            others = [{**message, "content": ANCHOR} if message["role"] == role else message for message in history]
            if self.render(others, variables, prompts=True) == prompt:
                refuse(f"the chat template leaves out messages of the role {role}. Merge them into the user's")
        for key in ("tools", "documents"):
            if variables.get(key) and self.render(history, {**variables, key: None}, prompts=True) == prompt:
                notes[key] = 1

    def answer(self, task: str, line: str) -> Iterator[Json]:
        messages, first, variables = read_conversation(line)
        count, size = sum(message["role"] == "assistant" for message in messages), len(line.encode())
        if task == "train" and count * size > self.most_work:
            refuse(
                f"the conversation's {count:,} replies times its {size:,} bytes pass the limit of {self.most_work:,}, "
                "since it is rendered up to each reply. Divide it"
            )
        cutter = Cutter(line)
        variables = cutter.protect(variables, self.typed_control)
        stay_text = [self.typed_end if message["role"] == "assistant" else self.typed_control for message in messages]
        ways = (list(map(cutter.protect, way, stay_text)) for way in spellings(messages))
        messages = self.as_template_takes(ways, variables)
        notes: Counter[str] = Counter()
        if task == "prompt":
            prompt = self.render(messages, variables, prompts=True)
            self.check_shown(messages, variables, prompt, notes)
            yield {"prompt": cutter.pieces(prompt)}
            yield {}
            return
        replies = [at for at in range(first, len(messages)) if messages[at]["role"] == "assistant"]
        replies = [at for at in replies if messages[at].get("weight", 1)]
        if not replies:
            refuse("the conversation has no reply to learn. Add an assistant's message after the user's")
        trailer = self.ending(messages[: replies[0]], variables)[1]
        for at in replies:
            prompt, reply, closing = self.turn(messages[:at], messages[at], variables, trailer)
            thought = str(messages[at].get("reasoning_content", "")).strip()
            beside_call = (messages[at]["content"] or "").split()[-1:] if "tool_calls" in messages[at] else []
            if any(text not in reply for text in (thought, *beside_call)):
                notes["reasoning"] = 1
            if self.is_left_open(prompt, reply):
                notes["unclosed"] = 1
            yield {"prompt": cutter.pieces(prompt), "reply": cutter.pieces(reply), "closing": closing}
        self.check_shown(messages[: replies[-1]], variables, prompt, notes)
        notes["unanswered"] = int(replies[-1] + 1 < len(messages))
        yield dict(notes)


def main() -> None:
    with open(3, "rb", closefd=False) as requests, open(3, "wb") as answers:

        def send(work: Callable[[], Iterable[Json]]) -> None:
            try:
                for answer in work():
                    answers.write(json.dumps(answer, ensure_ascii=False).encode() + b"\n")
                    answers.flush()
                return
            except BadInputError as error:
                problem = str(error)
            except MemoryError:
                most = resource.getrlimit(resource.RLIMIT_AS)[0] / 2**30
                problem = f"the chat template takes more than {most:.3g} GiB of memory. {ANOTHER}"
            except UnicodeEncodeError:
                problem = "the text has half of a surrogate pair. Remove that escape, \\uD800 to \\uDFFF"
            except Exception as error:
                line = f" at its line {error.lineno}" if hasattr(error, "lineno") else ""
                problem = f"{culprit(error)} fails{line} with {type(error).__name__}: {error}".rstrip(".")
            answers.write(json.dumps({"error": problem.encode(errors="replace").decode()}).encode() + b"\n")
            answers.flush()

        renderers: list[Renderer] = []

        def serve() -> Iterable[Json]:
            if renderers:
                return renderers[0].answer(*request.decode().removesuffix("\n").split(" ", 1))
            renderers.append(Renderer(json.loads(request)))
            return [{"end": renderers[0].end}]

        answers.write(b"\n")
        answers.flush()
        while request := requests.readline():
            send(serve)

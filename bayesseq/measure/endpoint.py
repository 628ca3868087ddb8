"""A coder behind an OpenAI-compatible endpoint. This is the only place from which text leaves the machine."""

import json
import os
import re
from collections.abc import Callable, Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from functools import cached_property
from typing import Any
from urllib.parse import urlsplit

from bayesseq.data.table import fold
from bayesseq.errors import ModelError, require_count
from bayesseq.measure.batches import Answer
from bayesseq.measure.prompts import CODING, RATING, Codebook, optional, render, require_template


class EndpointCoder:
    """A chat model at `base_url`, to which each turn's text is sent.

    Parameters
    ----------
    model
        Name a dated version. The version that each reply states is recorded too.
    base_url
        Such as "http://localhost:11434/v1". There is no default.
    api_key
        Never read from the environment, whose key may belong to another service, and never recorded.
    prompt, rating_prompt
        For `code` and for `score`, with `{text}` and `{codebook}`.
    options
        For each request, over `{"temperature": 0}`. None leaves an option out.
    workers
        Requests under way at once.
    """

    def __init__(
        self,
        model: str,
        *,
        base_url: str,
        api_key: str | None = None,
        prompt: str = CODING,
        rating_prompt: str = RATING,
        options: Mapping[str, Any] | None = None,
        workers: int = 4,
        timeout: float = 120.0,
        retries: int = 3,
    ) -> None:
        if not isinstance(base_url, str) or not re.match(r"https?://[^/?#\s]+", base_url):
            raise ModelError('base_url= must name the endpoint, as in "http://localhost:11434/v1".')
        address = urlsplit(base_url)
        self.address = f"{address.scheme}://{address.netloc.rpartition('@')[2]}{address.path.rstrip('/')}"
        self.model, self.workers = model, require_count("workers", workers)
        self.prompt, self.rating_prompt = (
            require_template("prompt", prompt),
            require_template("rating_prompt", rating_prompt),
        )
        self.options = {key: value for key, value in {"temperature": 0, **(options or {})}.items() if value is not None}
        self._connection = {
            "base_url": base_url,
            "api_key": api_key or "none",
            "timeout": timeout,
            "max_retries": require_count("retries", retries, 0),
        }

    @property
    def description(self) -> dict[str, Any]:
        prompts = {"prompt": self.prompt, "rating_prompt": self.rating_prompt}
        return {"model": self.model, "endpoint": self.address, **prompts, "options": self.options}

    @cached_property
    def _client(self) -> Any:
        openai = optional("openai", "endpoint")
        # The client adds these from the environment, where they were set for some other service.
        custom = [line.partition(":")[0].strip() for line in os.environ.get("OPENAI_CUSTOM_HEADERS", "").splitlines()]
        headers = dict.fromkeys(["OpenAI-Organization", "OpenAI-Project", *filter(None, custom)], openai.Omit())
        key = {"Authorization": f"Bearer {self._connection['api_key']}"}
        return openai.OpenAI(**self._connection, default_headers=headers | key)

    def __call__(self, texts: list[str], codebook: Codebook) -> Iterator[Answer]:
        return self._answers([render(self.prompt, codebook, text) for text in texts], lambda r: _label(r, codebook))

    def scores(self, texts: list[str], codebook: Codebook) -> Iterator[Answer]:
        return self._answers([render(self.rating_prompt, codebook, text) for text in texts], _ratings)

    def _answers(self, prompts: list[str], parse: Callable[[str], Any]) -> Iterator[Answer]:
        client = self._client
        with ThreadPoolExecutor(self.workers) as pool:
            for reply, version in pool.map(lambda prompt: self._ask(client, prompt), prompts):
                yield Answer(parse(reply.rpartition("</think>")[2]), version)

    def _ask(self, client: Any, prompt: str) -> tuple[str, str]:
        try:
            reply = client.chat.completions.create(
                model=self.model, messages=[{"role": "user", "content": prompt}], extra_body=self.options
            )
            build = f" ({reply.system_fingerprint})" if reply.system_fingerprint else ""
            return str(reply.choices[0].message.content or ""), f"{reply.model}{build}"
        except (
            optional("openai", "endpoint").OpenAIError,
            ValueError,
            AttributeError,
            LookupError,
            TypeError,
        ) as error:
            cause = (
                str(error).replace(key, "...") if (key := str(self._connection["api_key"])) != "none" else str(error)
            )
            raise ModelError(
                f"{self.address} gave no chat completion ({cause[:300]}). Check base_url=, api_key= and the model's "
                "name, and run again: answers in the cache are not asked for twice."
            ) from None  # the server's message may quote the key


def _label(reply: str, codebook: Codebook) -> str | None:
    """Only a bare label counts: "not a greeting" holds one too."""
    for answer in (reply, reply.strip(" \t\r\n\"'`*."), reply.strip(" \t\r\n\"'`*.-")):
        for label in codebook:
            if fold(label) == fold(answer):
                return label
    return None


def _ratings(reply: str) -> Any:
    try:
        return json.loads(reply[reply.find("{") : reply.rfind("}") + 1])
    except (ValueError, RecursionError):
        return None

"""Hugging Face models that run on this machine. Weights are downloaded once, and no text is ever sent."""

import hashlib
import inspect
import os
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
from scipy.special import softmax

from bayesseq.errors import DataError, ModelError
from bayesseq.measure.prompts import CODING, Codebook, optional, render, require_template


class LocalModel:
    def __init__(self, model: str | os.PathLike[str], revision: str | None, device: str) -> None:
        self.model, self._asked, self.device = os.path.expanduser(model), revision, device  # noqa: PTH111 (may be a name)

    @cached_property
    def revision(self) -> str:
        """The hub's commit, or for a folder a hash of its files."""
        if (folder := Path(self.model)).is_dir():
            digest = hashlib.sha256()
            for path in sorted(each for each in folder.rglob("[!.]*") if each.is_file() and ".git" not in each.parts):
                with path.open("rb") as file:
                    digest.update(hashlib.file_digest(file, "sha256").digest())
            return f"sha256:{digest.hexdigest()}"
        hub = optional("huggingface_hub", "measure")
        return Path(self._load(hub.hf_hub_download, filename="config.json", revision=self._asked)).parent.name

    @property
    def _pinned(self) -> dict[str, Any]:
        return {"revision": None if Path(self.model).is_dir() else self.revision, "trust_remote_code": False}

    def _load(self, loader: Any, **options: Any) -> Any:
        try:
            return loader(self.model, **options)
        except Exception as error:  # the hub's errors have no common base
            raise ModelError(
                f"The model '{self.model}' could not be loaded ({str(error).strip().splitlines()[0]}). "
                "Give the name on huggingface.co of one with safetensors weights, or a folder that holds one."
            ) from error


class LocalEncoder(LocalModel):
    """A sentence-transformers model, by its name on the hub or its folder. Vectors have length one.

    A turn longer than the model reads is embedded in pieces, which are averaged by their lengths.
    """

    def __init__(
        self,
        model: str | os.PathLike[str] = "sentence-transformers/all-MiniLM-L6-v2",
        *,
        revision: str | None = None,
        device: str = "cpu",
    ) -> None:
        super().__init__(model, revision, device)

    @property
    def description(self) -> dict[str, Any]:
        return {"model": self.model, "revision": self.revision, "method": "mean of pieces, normalised"}

    @cached_property
    def _network(self) -> Any:
        loader = optional("sentence_transformers", "measure").SentenceTransformer
        return self._load(loader, device=self.device, model_kwargs={"use_safetensors": True}, **self._pinned)

    def __call__(self, texts: list[str]) -> np.ndarray:
        network, pieces = self._network, []
        room = network.max_seq_length - 8  # for special tokens, and for a word that is cut and read anew
        found = network.tokenizer(texts, add_special_tokens=False, return_offsets_mapping=True, verbose=False)
        for number, (text, offsets) in enumerate(zip(texts, found["offset_mapping"], strict=True)):
            cuts = [0, *(start for start, _ in offsets[room::room]), len(text)]
            for k in range(len(cuts) - 1):
                pieces.append((number, text[cuts[k] : cuts[k + 1]], max(len(offsets[k * room :][:room]), 1)))
        owners, parts, lengths = zip(*pieces, strict=True)
        vectors = network.encode(list(parts), normalize_embeddings=True, show_progress_bar=False)
        totals = np.zeros((len(texts), vectors.shape[1]))
        np.add.at(totals, list(owners), vectors * np.array(lengths)[:, None])
        return totals / np.linalg.norm(totals, axis=1, keepdims=True)


class LocalCoder(LocalModel):
    """A language model, causal or sequence to sequence, by its name on the hub or its folder.

    It scores each label by the probability that the model answers the prompt with it, so every answer is valid and
    nothing is sampled. `prompt` holds `{text}` and `{codebook}`.
    """

    def __init__(
        self, model: str | os.PathLike[str], *, revision: str | None = None, prompt: str = CODING, device: str = "cpu"
    ) -> None:
        super().__init__(model, revision, device)
        self.prompt = require_template("prompt", prompt)

    @property
    def description(self) -> dict[str, Any]:
        return {"model": self.model, "revision": self.revision, "prompt": self.prompt, "method": "label likelihood"}

    @cached_property
    def _parts(self) -> tuple[Any, Any]:
        optional("torch", "measure")
        library = optional("transformers", "measure")
        config = self._load(library.AutoConfig.from_pretrained, **self._pinned)
        kind = library.AutoModelForSeq2SeqLM if config.is_encoder_decoder else library.AutoModelForCausalLM
        dtype = "float32" if self.device == "cpu" else "auto"
        network = self._load(kind.from_pretrained, use_safetensors=True, dtype=dtype, **self._pinned)
        return self._load(library.AutoTokenizer.from_pretrained, **self._pinned), network.to(self.device).eval()

    def __call__(self, texts: list[str], codebook: Codebook) -> np.ndarray:
        with optional("torch", "measure").inference_mode():
            return softmax([self._log_probabilities(text, codebook) for text in texts], axis=1)

    def tokens(self, text: str, codebook: Codebook) -> tuple[list[int], list[list[int]]]:
        """The prompt, and each answer with its ending, without which a label would gain from those that extend it."""
        tokenizer, network = self._parts
        prompt = render(self.prompt, codebook, text)

        def bare(words: str) -> list[int]:
            return tokenizer(words, add_special_tokens=False, verbose=False)["input_ids"]

        if network.config.is_encoder_decoder:
            return tokenizer(prompt, verbose=False)["input_ids"], [
                tokenizer(text_target=each)["input_ids"] for each in codebook
            ]
        if tokenizer.chat_template:
            message = [{"role": "user", "content": prompt}]
            opening = tokenizer.apply_chat_template(
                message, add_generation_prompt=True, tokenize=False, enable_thinking=False
            )
            return bare(opening), [[*bare(label), tokenizer.eos_token_id] for label in codebook]
        return tokenizer(f"{prompt}\nAnswer:", verbose=False)["input_ids"], [bare(f" {label}\n") for label in codebook]

    def _log_probabilities(self, text: str, codebook: Codebook) -> np.ndarray:
        """The prompt is read once, and all labels continue from it together."""
        torch, (tokenizer, network) = optional("torch", "measure"), self._parts
        prompt, labels = self.tokens(text, codebook)
        if len(set(map(tuple, labels))) < len(labels):
            raise ModelError(f"'{self.model}' cannot tell some of the labels apart. Spell them in its alphabet.")
        width, two_sided = max(map(len, labels)), network.config.is_encoder_decoder
        most = min(tokenizer.model_max_length, getattr(network.config, "max_position_embeddings", None) or 10**9)
        if (needed := len(prompt) + width * (not two_sided)) > most:
            raise DataError(
                f"With the prompt, the turn {text[:40]!r}... has {needed:,} tokens, and '{self.model}' reads {most:,}. "
                "Shorten the turn or the codebook, or use a model that reads more."
            )
        asked = torch.tensor([prompt], device=self.device)
        wanted = torch.tensor([each + [0] * (width - len(each)) for each in labels], device=self.device)
        if two_sided:
            read = network.get_encoder()(input_ids=asked).last_hidden_state.expand(len(labels), -1, -1)
            logits = network(encoder_outputs=(read,), labels=wanted, use_cache=False).logits
        else:
            past = optional("transformers", "measure").DynamicCache(config=network.config)
            takes = inspect.signature(network.forward).parameters  # transformers renamed it within version 5
            keyword = "cache" if "cache" in takes else "past_key_values"
            network.base_model(input_ids=asked[:, :-1], use_cache=True, **{keyword: past})
            past.batch_repeat_interleave(len(labels))
            shifted = torch.cat([asked[:, -1:].expand(len(labels), 1), wanted[:, :-1]], dim=1)
            logits = network(input_ids=shifted, use_cache=True, **{keyword: past}).logits
        each = logits.float().log_softmax(-1).gather(-1, wanted[..., None])[..., 0].cpu().numpy()
        return np.array([row[: len(label)].sum(dtype=float) for row, label in zip(each, labels, strict=True)])

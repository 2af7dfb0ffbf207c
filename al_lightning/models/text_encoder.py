"""One vector for each text, from a transformers model, pooled as sentence-transformers would."""

import inspect
import posixpath
import re
import warnings
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.functional import normalize

from al_lightning.models.hub import model_file, model_json

_PLAIN_TOKENS, _MOST_TOKENS = 256, 8192
_TOKENS_PER_PASS = 8192
_E5 = re.compile(r"\be5-(small|base|large)(?!.*instruct)[^/\\]*[/\\]?$", re.IGNORECASE)
# These make their decoder's input themselves, and sentence-transformers pools its output.
_WHOLE_MODELS = {"bart", "bigbird_pegasus", "fsmt", "led", "mbart", "mvp", "plbart"}
# Before sentence-transformers had `pooling_mode`, it had a flag for each, joined in this order.
_POOLING_FLAGS = {
    "cls": "cls_token",
    "max": "max_tokens",
    "mean": "mean_tokens",
    "mean_sqrt_len_tokens": "mean_sqrt_len_tokens",
    "weightedmean": "weightedmean_tokens",
    "lasttoken": "lasttoken",
}


@dataclass
class Recipe:
    """How tokens become one vector. The defaults serve a model that says nothing about it.

    Attributes:
        max_tokens: With None, as many as the tokenizer allows.
        layers: What follows the pooling: the folder of each dense layer, or None to normalise.
    """

    prefix: str = ""
    lower_case: bool = False
    max_tokens: int | None = _PLAIN_TOKENS
    pooling: Sequence[str] = ("mean",)
    pools_prefix: bool = True
    layers: Sequence[str | None] = ()


def read_recipe(source: str) -> Recipe:
    """What the model's sentence-transformers files prescribe."""
    recipe = Recipe(prefix="query: " if _E5.search(source) else "")  # E5 says so only in its card
    try:
        modules = model_json(source, "modules.json")
    except FileNotFoundError:
        model_file(source, "config.json")  # raises too, unless the rest of the model is cached
        warnings.warn(
            f"Hugging Face is out of reach, so it is unknown whether {source} has a pooling of its "
            "own. Its tokens are averaged.",
            stacklevel=2,
        )
        return recipe
    if not modules:
        return recipe
    layers: list[str | None] = []
    for module in modules:
        kind, folder = module["type"].rpartition(".")[2], module["path"]
        if kind == "Pooling":
            config = model_json(source, posixpath.join(folder, "config.json"))
            flagged = [
                m for m, flag in _POOLING_FLAGS.items() if config.get(f"pooling_mode_{flag}")
            ]
            modes = config.get("pooling_mode") or flagged or "mean"
            recipe.pooling = [modes] if isinstance(modes, str) else modes
            recipe.pools_prefix = config.get("include_prompt", True)
        elif kind in ("Dense", "Normalize"):
            layers.append(folder if kind == "Dense" else None)
        elif kind not in ("Transformer", "Dropout"):
            warnings.warn(f"The module {kind} of {source} is left out.", stacklevel=2)
    recipe.layers = layers
    with suppress(FileNotFoundError):  # offline: had it these, they would be cached like the rest
        config = model_json(source, "sentence_bert_config.json")
        recipe.max_tokens = config.get("max_seq_length")
        recipe.lower_case = config.get("do_lower_case", False)
        prompt = _prompt(model_json(source, "config_sentence_transformers.json"))
        recipe.prefix = prompt or recipe.prefix
    return recipe


def _prompt(config: dict[str, Any]) -> str | None:
    prompts = {name.lower(): text for name, text in (config.get("prompts") or {}).items()}
    like_e5 = "query" if {"query: ", "passage: "} <= set(prompts.values()) else ""
    names = (config.get("default_prompt_name") or "").lower(), "classification", like_e5
    return next(filter(None, map(prompts.get, names)), None)


class TextEncoder(nn.Module):
    """Gives features of unit length, on the device that it was moved to."""

    def __init__(self, source: str, recipe: Recipe) -> None:
        from transformers import AutoTokenizer

        super().__init__()
        self.recipe, self.model = recipe, _transformer(source)
        self.layers = nn.ModuleList(
            _Normalize() if folder is None else _Dense(source, folder) for folder in recipe.layers
        )
        # Padding on the left would shift a text's positions by the length of the others.
        self.tokenizer = AutoTokenizer.from_pretrained(source, padding_side="right")
        if self.tokenizer.pad_token is None:  # any token will do, since it is masked
            self.tokenizer.pad_token = self.tokenizer.eos_token or self.tokenizer.unk_token
        self.max_tokens = min(
            recipe.max_tokens or _MOST_TOKENS, self.tokenizer.model_max_length, self._positions()
        )
        self.inputs = inspect.signature(self.model.forward).parameters.keys()
        self.unpooled = 0
        if recipe.prefix and not recipe.pools_prefix:
            tokens = self.tokenizer(recipe.prefix)["input_ids"]
            self.unpooled = len(tokens) - (tokens[-1] in self.tokenizer.all_special_ids)

    def forward(self, texts: list[str]) -> Tensor:
        texts = [self.recipe.prefix + text or " " for text in texts]  # "" has no token in GPT-2
        tokens = self.tokenizer(
            [text.lower() for text in texts] if self.recipe.lower_case else texts,
            padding=True,
            truncation=True,
            max_length=self.max_tokens,
            return_attention_mask=True,
            return_tensors="pt",
        ).to(next(self.parameters()).device)
        size = max(1, _TOKENS_PER_PASS // max(1, tokens["input_ids"].shape[1]))
        parts = []
        for start in range(0, len(texts), size):
            part = {k: v[start : start + size] for k, v in tokens.items() if k in self.inputs}
            mask = tokens["attention_mask"][start : start + size].clone()
            mask[:, : self.unpooled] = 0
            states = self.model(**part).last_hidden_state
            parts.append(torch.cat([_pool(m, states, mask) for m in self.recipe.pooling], dim=1))
        features = torch.cat(parts)
        for layer in self.layers:
            features = layer(features)
        return normalize(features)

    def words(self, texts: list[str]) -> list[Tensor]:
        """For each text, its words' states: the mean over their pieces, in two layers side by side.

        A text that is too long for the model is read in several windows.
        """
        split = [(text.lower() if self.recipe.lower_case else text).split() for text in texts]
        tokens = self.tokenizer(
            list(map(" ".join, split)),
            padding=True,
            truncation=True,
            max_length=self.max_tokens,
            return_attention_mask=True,
            return_offsets_mapping=True,
            return_overflowing_tokens=True,
            return_tensors="pt",
        )
        ends = [torch.tensor([len(word) + 1 for word in words]).cumsum(0) - 1 for words in split]
        sums: list[Any] = [None] * len(texts)
        size = max(1, _TOKENS_PER_PASS // tokens["input_ids"].shape[1])
        device = next(self.parameters()).device
        for rows in torch.arange(len(tokens["input_ids"])).split(size):
            part = {k: v[rows].to(device) for k, v in tokens.items() if k in self.inputs}
            layers = self.model(**part, output_hidden_states=True).hidden_states
            # The last layer of a sentence model says little about single words.
            states = torch.cat([layers[len(layers) // 2], layers[-1]], dim=2).float().cpu()
            states = torch.nn.functional.pad(states, (0, 1), value=1.0)  # counts the pieces
            for row, pieces in zip(rows.tolist(), states, strict=True):
                text, last = (
                    tokens["overflow_to_sample_mapping"][row],
                    tokens["offset_mapping"][row, :, 1],
                )
                if sums[text] is None:
                    sums[text] = pieces.new_zeros(len(ends[text]), pieces.shape[1])
                owners = torch.searchsorted(ends[text], last[last > 0])  # special tokens end at 0
                sums[text].index_add_(0, owners, pieces[last > 0])
        # A word that the tokenizer drops must not look like padding, which is all zeros.
        return [(own[:, :-1] / own[:, -1:]).where(own[:, -1:] > 0, 1e-6) for own in sums]

    def _positions(self) -> int:
        positions = getattr(self.model.config, "max_position_embeddings", None) or -1
        # RoBERTa and its like number their positions from after the padding token.
        padding = getattr(getattr(self.model, "embeddings", None), "padding_idx", None)
        return (
            _MOST_TOKENS if positions < 0 else positions - (0 if padding is None else padding + 1)
        )


def _transformer(source: str) -> Any:
    import transformers

    config = transformers.AutoConfig.from_pretrained(source)
    if type(config) in transformers.MODEL_FOR_TEXT_ENCODING_MAPPING:  # has T5 without its decoder
        return transformers.AutoModelForTextEncoding.from_pretrained(source)
    model = transformers.AutoModel.from_pretrained(source)
    has_decoder = getattr(config, "is_encoder_decoder", False) or hasattr(model, "decoder")
    is_pair = has_decoder and hasattr(model, "encoder") and config.model_type not in _WHOLE_MODELS
    return model.encoder if is_pair else model


def _pool(mode: str, states: Tensor, mask: Tensor) -> Tensor:
    """``[B, T, d]`` states to ``[B, d]``, over the tokens where ``mask`` is 1."""
    places = torch.arange(1, mask.shape[1] + 1, device=mask.device)
    if mode in ("cls", "lasttoken"):
        chosen = (mask if mode == "cls" else mask * places).argmax(dim=1)
        return states[torch.arange(len(states), device=mask.device), chosen]
    if mode == "max":
        return states.masked_fill(mask.unsqueeze(2) == 0, -1e9).amax(dim=1)
    if mode not in _POOLING_FLAGS:
        raise ValueError(f"Its pooling {mode!r} is unknown.")
    weights = (mask * places if mode == "weightedmean" else mask).to(states.dtype).unsqueeze(2)
    count = weights.sum(dim=1).clamp(min=1)
    return (states * weights).sum(dim=1) / (count.sqrt() if "sqrt" in mode else count)


class _Normalize(nn.Module):
    def forward(self, features: Tensor) -> Tensor:
        return normalize(features)


class _Dense(nn.Module):
    def __init__(self, source: str, folder: str) -> None:
        from safetensors.torch import load_file

        super().__init__()
        config = model_json(source, posixpath.join(folder, "config.json"))
        sizes = config["in_features"], config["out_features"]
        self.linear = nn.Linear(*sizes, bias=config.get("bias", True))
        self.activation = getattr(nn, config.get("activation_function", "Tanh").split(".")[-1])()
        self.residual: Callable[[Tensor], Tensor] | None = None
        if config.get("use_residual"):
            self.residual = nn.Identity() if sizes[0] == sizes[1] else nn.Linear(*sizes, bias=False)
        if path := model_file(source, posixpath.join(folder, "model.safetensors")):
            self.load_state_dict(load_file(path))
        elif path := model_file(source, posixpath.join(folder, "pytorch_model.bin")):
            self.load_state_dict(torch.load(path, map_location="cpu", weights_only=True))
        else:
            raise FileNotFoundError(f"Its folder {folder} holds no weights.")

    def forward(self, features: Tensor) -> Tensor:
        output = self.activation(self.linear(features))
        return output if self.residual is None else output + self.residual(features)

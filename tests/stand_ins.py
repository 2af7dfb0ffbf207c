"""Tiny data sets and backbones on disk, in the formats of the real ones."""

import struct
from pathlib import Path

import numpy as np
import torch

WORDS = {"cat": "purr meow whiskers", "dog": "bark woof fetch", "=1+1": "sum plus equals"}
VOCABULARY = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", *" ".join(WORDS.values()).split()]
SIZES = {"hidden_size": 32, "intermediate_size": 32, "num_attention_heads": 2}
SIZES |= {"num_hidden_layers": 1}


def write_mnist(root, name="MNIST"):
    """Each class is a bright row on noise."""
    folder = Path(root, name, "raw")
    folder.mkdir(parents=True)
    for split, size in (("train", 200), ("t10k", 50)):
        labels = np.arange(size, dtype=np.uint8) % 10
        images = np.random.default_rng(size).integers(0, 60, (size, 28, 28), dtype=np.uint8)
        images[np.arange(size), 2 * labels + 2] = 255
        for stem, array in (("images-idx3", images), ("labels-idx1", labels)):
            header = struct.pack(f">{array.ndim + 1}I", 0x800 + array.ndim, *array.shape)
            (folder / f"{split}-{stem}-ubyte").write_bytes(header + array.tobytes())


def sentences(count):
    """Pairs of a distinct text and its class."""
    rng = np.random.default_rng(count)
    names = [list(WORDS)[number % 3] for number in range(count)]
    return [
        (" ".join(rng.choice(WORDS[name].split(), 5)) + f", no. {number}", name)
        for number, name in enumerate(names)
    ]


def write_tokenizer(folder, **options):
    """One token for each of the words above. ``options`` name the special tokens."""
    from tokenizers import Tokenizer, models, pre_tokenizers
    from transformers import PreTrainedTokenizerFast

    tokenizer = Tokenizer(models.WordLevel({word: n for n, word in enumerate(VOCABULARY)}, "[UNK]"))
    tokenizer.pre_tokenizer = pre_tokenizers.Whitespace()
    fast = PreTrainedTokenizerFast(tokenizer_object=tokenizer, unk_token="[UNK]", **options)
    fast.save_pretrained(folder)


def write_text_backbone(folder):
    from transformers import BertConfig, BertModel, BertTokenizer

    torch.manual_seed(0)
    BertModel(BertConfig(vocab_size=20, **SIZES)).save_pretrained(folder)
    Path(folder, "vocab.txt").write_text("\n".join(VOCABULARY))
    BertTokenizer.from_pretrained(folder).save_pretrained(folder)
    return folder


def write_image_backbone(folder, architecture="test_resnet"):
    import timm
    from timm.models._hub import save_for_hf

    torch.manual_seed(0)
    save_for_hf(timm.create_model(architecture), folder, safe_serialization=True)
    return folder


def write_two_towers(folder):
    """A CLIP for images of 32 × 32 pixels."""
    from transformers import CLIPConfig, CLIPImageProcessor, CLIPModel

    torch.manual_seed(0)
    text = {"vocab_size": 20, "max_position_embeddings": 8, "bos_token_id": 2, "eos_token_id": 0}
    vision = {"image_size": 32, "patch_size": 8}
    config = CLIPConfig(text_config=SIZES | text, vision_config=SIZES | vision, projection_dim=16)
    CLIPModel(config).save_pretrained(folder)
    CLIPImageProcessor(size=32, crop_size=32).save_pretrained(folder)
    write_tokenizer(folder, pad_token="[PAD]")
    return folder

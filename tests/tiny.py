"""Tiny random models, for mechanics, and small data with a planted signal."""

import string
import types

import numpy as np
import pandas as pd
import torch
import transformers
from tokenizers import Tokenizer, models, normalizers, pre_tokenizers, processors

GOOD, BAD = ["apple", "river", "garden", "music"], ["engine", "storm", "copper", "winter"]
FILLER = """cat dog house tree road paper stone glass cloud table bread horse light water field chair money night ship
clock smoke grass shoe milk door bird wall fire snow book""".split()  # noqa: SIM905


def save_model(folder, width=32, layers=2, judge=True, seed=0):
    characters = string.ascii_lowercase + string.digits + string.punctuation
    words = [
        "[PAD]",
        "[UNK]",
        "[CLS]",
        "[SEP]",
        "[MASK]",
        *characters,
        *(f"##{c}" for c in characters),
        *GOOD,
        *BAD,
        *FILLER,
    ]
    tokenizer = Tokenizer(models.WordPiece({word: i for i, word in enumerate(words)}, unk_token="[UNK]"))
    tokenizer.normalizer, tokenizer.pre_tokenizer = normalizers.BertNormalizer(), pre_tokenizers.BertPreTokenizer()
    tokenizer.post_processor = processors.BertProcessing(("[SEP]", 3), ("[CLS]", 2))
    specials = dict(zip(("pad_token", "unk_token", "cls_token", "sep_token", "mask_token"), words, strict=False))
    inputs = ["input_ids", "token_type_ids", "attention_mask"]
    transformers.PreTrainedTokenizerFast(
        tokenizer_object=tokenizer, model_input_names=inputs, **specials
    ).save_pretrained(folder)
    config = transformers.BertConfig(
        vocab_size=len(words),
        hidden_size=width,
        num_hidden_layers=layers,
        num_attention_heads=2,
        intermediate_size=2 * width,
        max_position_embeddings=128,
        initializer_range=0.1,
        num_labels=1,
    )
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(seed)
        (transformers.BertForSequenceClassification if judge else transformers.BertModel)(config).save_pretrained(
            folder
        )
    return str(folder)


def planted(count=60, depth=8, seed=0):
    """Results, qrels and labels. The first document is relevant if the query has a GOOD word, not a BAD one."""
    rng, rows, qrels, labels = np.random.default_rng(seed), [], [], []

    def words(n):
        return " ".join(rng.choice(FILLER, n))

    for i in range(count):
        qid, good = f"q{seed}-{i}", int(rng.random() < 0.5)
        query, *variations = (
            f"{rng.choice(GOOD if good else BAD)} {words(rng.integers(2, 5))}" for _ in range(1 + i % 4)
        )
        for rank, score in enumerate(np.sort(rng.gamma(3, 2, depth))[::-1]):
            rows.append((qid, query, variations, f"{qid}-d{rank}", score, rank, words(rng.integers(3, 12))))
        qrels.append((qid, f"{qid}-d{0 if good else rng.integers(depth - 2, depth + 2)}", 1))
        labels.append((qid, good))
    return (
        pd.DataFrame(rows, columns=["qid", "query", "qvariations", "docno", "score", "rank", "text"]),
        pd.DataFrame(qrels, columns=["qid", "docno", "label"]),
        pd.DataFrame(labels, columns=["qid", "label"]),
    )


def topics_of(results):
    return results.drop_duplicates("qid")[["qid", "query", "qvariations"]].reset_index(drop=True)


def run(scores, query="four words in here"):
    return pd.DataFrame({"qid": "1", "query": query, "docno": [f"d{i}" for i in range(len(scores))], "score": scores})


def value(predictor, frame):
    return predictor.predict(frame).iloc[0]


def scripted(reply):
    """An LLM whose reply to each prompt is a function of it."""
    return types.SimpleNamespace(generate=lambda prompts: [types.SimpleNamespace(text=reply(p)) for p in prompts])


_SIZES = {"hidden_size": 16, "num_hidden_layers": 2, "num_attention_heads": 2, "intermediate_size": 24}
_ENDS = {"eos_token_id": 3, "decoder_start_token_id": 0}
#: The settings that make a model of each architecture tiny.
FAMILIES = {
    **dict.fromkeys(("bert", "xlm-roberta", "deberta", "modernbert"), _SIZES),
    "electra": _SIZES | {"embedding_size": 8},
    "mpnet": _SIZES | {"pad_token_id": 1},
    "deberta-v2": _SIZES | {"relative_attention": True, "position_buckets": 8, "pos_att_type": ["p2c", "c2p"]},
    "llama": _SIZES | {"eos_token_id": 3},
    "t5": {"d_model": 16, "d_kv": 8, "d_ff": 24, "num_layers": 2, "num_heads": 2} | _ENDS,
    "bart": {"d_model": 16, "encoder_layers": 2, "decoder_layers": 1, "encoder_ffn_dim": 24, "decoder_ffn_dim": 24}
    | _ENDS
    | {"init_std": 0.3},
}


def save_family(folder, family, kind="classifier", token_types=None, dtype=torch.float32, **settings):
    """A random "classifier", "encoder" or "generator" of one architecture, with the tiny tokeniser."""
    folder = save_model(folder)
    if not (family in ("bert", "electra", "deberta", "deberta-v2") if token_types is None else token_types):
        inputs = ["input_ids", "attention_mask"]
        transformers.PreTrainedTokenizerFast.from_pretrained(folder, model_input_names=inputs).save_pretrained(folder)
    usual = {"vocab_size": 200, "pad_token_id": 0, "num_labels": 1, "initializer_range": 0.3}
    config = transformers.AutoConfig.for_model(family, **usual | FAMILIES[family] | settings)
    generator = transformers.AutoModelForSeq2SeqLM if config.is_encoder_decoder else transformers.AutoModelForCausalLM
    auto = {"classifier": transformers.AutoModelForSequenceClassification, "encoder": transformers.AutoModel}
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(0)
        auto.get(kind, generator).from_config(config).to(dtype).save_pretrained(folder)
    return folder

"""Stand-ins for text and models, for benchmarks that must run with no data and no network. They take the same time."""

import functools
import itertools
from pathlib import Path

import huggingface_hub
import numpy as np
import pandas as pd
import transformers
from tokenizers import Tokenizer, models, normalizers, pre_tokenizers, processors

from pyterrier_ppp.neural import hub

SHAPES = {
    hub.CROSS_ENCODER: {"hidden_size": 384, "num_hidden_layers": 6, "intermediate_size": 1536},
    hub.SENTENCE_ENCODER: {"hidden_size": 384, "num_hidden_layers": 6, "intermediate_size": 1536},
    hub.BERT: {},
}
TINY = {"hidden_size": 24, "num_hidden_layers": 2, "intermediate_size": 24}
SYLLABLES = [consonant + vowel for consonant in "bcdfghklmnprstvw" for vowel in "aeiou"]
#: As many words as BERT has tokens, and those in a query and in a passage of MS MARCO.
VOCABULARY, QUERY_WORDS, PASSAGE_WORDS = 30_000, 6, 58


@functools.cache
def words():
    """The commonest are one token each, and the rest are two or more, as in English."""
    spelt = (map("".join, itertools.product(SYLLABLES, repeat=length)) for length in (1, 2, 3))
    return np.array(list(itertools.islice(itertools.chain(*spelt), 10 * VOCABULARY)), dtype=object)


def texts(count, mean_words, rng):
    """Distinct texts, whose words follow Zipf's law."""
    lengths = 2 + rng.poisson(mean_words - 2, count) * rng.lognormal(0, 0.25, count)
    drawn = words()[(len(words()) ** rng.random(int(lengths.astype(int).sum()))).astype(int) - 1].tolist()
    ends = np.cumsum(lengths.astype(int)).tolist()
    return [" ".join(drawn[start:end]) + "." for start, end in zip([0, *ends], ends, strict=False)]


def results(queries, depth=1, seed=0):
    """Results, and random labels."""
    rng, ranks = np.random.default_rng(seed), np.tile(np.arange(depth), queries)
    topics = pd.DataFrame(
        {"qid": np.arange(queries).astype(str), "query": texts(queries, QUERY_WORDS, rng)}, dtype=object
    )
    frame = topics.iloc[np.arange(queries).repeat(depth)].reset_index(drop=True)
    passages = pd.Series(texts(len(frame), PASSAGE_WORDS, rng), dtype=object)
    frame = frame.assign(docno=ranks.astype(str), score=rng.random(len(frame)) - ranks, text=passages)
    return frame, topics[["qid"]].assign(label=rng.random(queries))


def model(name, folder, tiny=False):
    """The real model if it has been downloaded, and else random weights of its shape."""
    if not tiny and isinstance(huggingface_hub.try_to_load_from_cache(name, "model.safetensors"), str):
        return name
    print(f"{name}: random weights of {'a tiny' if tiny else 'its'} shape")
    specials = {f"{name}_token": f"[{name.upper()}]" for name in ("pad", "unk", "cls", "sep")}
    pieces = [
        *specials.values(),
        ".",
        *"0123456789",
        *(f"##{x}" for x in [*SYLLABLES, *"0123456789"]),
        *words()[:VOCABULARY],
    ]
    tokenizer = Tokenizer(models.WordPiece({piece: i for i, piece in enumerate(pieces)}, unk_token="[UNK]"))
    tokenizer.normalizer, tokenizer.pre_tokenizer = normalizers.BertNormalizer(), pre_tokenizers.BertPreTokenizer()
    tokenizer.post_processor = processors.BertProcessing(("[SEP]", 3), ("[CLS]", 2))
    path, inputs = Path(folder, name), ["input_ids", "token_type_ids", "attention_mask"]
    wrapped = transformers.PreTrainedTokenizerFast(
        tokenizer_object=tokenizer, model_input_names=inputs, model_max_length=512, **specials
    )
    wrapped.save_pretrained(path)
    config = transformers.BertConfig(num_labels=1, **(TINY if tiny else SHAPES[name]))
    transformers.BertForSequenceClassification(config).save_pretrained(path)
    return str(path)

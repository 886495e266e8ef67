"""Every architecture's scores and vectors, against those of its own library."""

import shutil

import huggingface_hub
import numpy as np
import pandas as pd
import pytest
import tiny
import torch
import transformers
from hypothesis import given
from hypothesis import strategies as st
from sentence_transformers import SentenceTransformer

import pyterrier_ppp as ppp
from pyterrier_ppp.core.excerpts import Passage
from pyterrier_ppp.neural import hub, inference, tokens
from pyterrier_ppp.neural.backends import kernels
from pyterrier_ppp.neural.devices import Runtime
from pyterrier_ppp.neural.encoder import Encoder
from pyterrier_ppp.neural.loading import pretrained
from pyterrier_ppp.neural.readouts import LayerMean, SentenceVector

E5, FULL = "intfloat/e5-small-v2", Runtime(torch.device("cpu"), "fp32", 256)
PAIRS = [("apple cat", "river dog house tree road paper stone glass"), ("storm", "winter"), ("music bird wall", "fire")]
FRAME = pd.DataFrame([{"qid": i, "query": q, "docno": "d", "rank": 0, "text": t} for i, (q, t) in enumerate(PAIRS)])
TRAIN, QRELS, _ = tiny.planted(12, depth=2)


def judgments(model, **arguments):
    """In one batch, and then each alone."""
    judge = ppp.RelevanceJudge(model, **{"precision": "fp32"} | arguments)
    return [judge.judgments(FRAME).judgment, [judge.judgments(FRAME[i : i + 1]).judgment[0] for i in range(len(FRAME))]]


def own_logit(name, pair):
    tokenizer, config = transformers.AutoTokenizer.from_pretrained(name), transformers.AutoConfig.from_pretrained(name)
    if config.architectures == ["T5ForConditionalGeneration"]:
        inputs = tokenizer(
            "Query: {} Document: {} Relevant:".format(*pair), return_tensors="pt", return_token_type_ids=False
        )
        model = transformers.AutoModelForSeq2SeqLM.from_pretrained(name)
        logits = model(**inputs, decoder_input_ids=torch.zeros(1, 1, dtype=torch.long)).logits[0, 0]
        no, yes = (tokenizer.encode(word, add_special_tokens=False)[0] for word in ("false", "true"))
        return (logits[yes] - logits[no]).item()
    model = transformers.AutoModelForSequenceClassification.from_pretrained(name)
    return model(**tokenizer(*pair, return_tensors="pt")).logits[0, -1].item()


JUDGES = {
    **{family: {"family": family} for family in tiny.FAMILIES},
    "monoT5": {"family": "t5", "kind": "generator"},
    "monoELECTRA": {"family": "electra", "num_labels": 2},
    "a decoder with no padding token": {"family": "llama", "pad_token_id": None},
    "a tokeniser without token types": {"family": "bert", "token_types": False},
    **dict.fromkeys([hub.CROSS_ENCODER, hub.MULTILINGUAL_CROSS_ENCODER, "google/flan-t5-small"]),
}


@pytest.mark.parametrize("name", JUDGES)
def test_scores_equal_those_of_transformers(name, tmp_path):
    model = tiny.save_family(tmp_path / "model", **JUDGES[name]) if JUDGES[name] else name
    expected = [own_logit(model, pair) for pair in PAIRS]
    assert np.ptp(expected) > 0.01
    np.testing.assert_allclose(judgments(model), [expected] * 2, atol=2e-4)
    if JUDGES[name]:
        np.testing.assert_allclose(judgments(model, precision="bf16"), [expected] * 2, atol=0.3)
        fitted = ppp.NNQPP(model, neighbours=0, epochs=1).fit(TRAIN, QRELS)
        fitted.save(tmp_path / "saved")
        np.testing.assert_allclose(ppp.load(tmp_path / "saved").predict(TRAIN), fitted.predict(TRAIN), atol=1e-5)


def sentence_encoder(folder, family, pooling, *more, **options):
    from sentence_transformers.sentence_transformer import modules

    stack = modules.Transformer(tiny.save_family(folder / "bare", family, "encoder"))
    SentenceTransformer(modules=[stack, modules.Pooling(16, pooling), *more], **options).save(str(folder / "model"))
    return str(folder / "model")


ENCODERS = {
    **{
        family: (family, "mean", {})
        for family in ("bert", "electra", "xlm-roberta", "deberta-v2", "modernbert", "mpnet")
    },
    "CLS pooling": ("bert", "cls", {}),
    "last-token pooling": ("llama", "lasttoken", {}),
    "prefixes": ("bert", "cls", {"prompts": {"query": "cat: ", "document": "dog: "}}),
    **dict.fromkeys([hub.SENTENCE_ENCODER, hub.PROMPT_ENCODER, E5]),
}


@pytest.mark.parametrize("name", ENCODERS)
def test_vectors_equal_those_of_sentence_transformers(name, tmp_path):
    model = sentence_encoder(tmp_path, *ENCODERS[name][:2], **ENCODERS[name][2]) if ENCODERS[name] else name
    theirs = SentenceTransformer(
        model, **({"prompts": {"query": "query: ", "document": "passage: "}} if name == E5 else {})
    )
    queries, documents = map(list, zip(*PAIRS, strict=True))
    options = {"normalize_embeddings": True, "batch_size": 1}
    expected = np.r_[theirs.encode_query(queries, **options), theirs.encode_document(documents, **options)]
    encoder, texts = Encoder(pretrained(model, "text"), SentenceVector()), [*queries, *map(Passage, documents)]
    np.testing.assert_allclose(inference.unit_vectors(encoder, texts, FULL), expected, atol=1e-5)
    np.testing.assert_allclose([inference.unit_vectors(encoder, [t], FULL)[0] for t in texts], expected, atol=1e-5)


def test_the_probes_vector_is_the_mean_of_mpnets_own_layers():
    model, tokenizer = (
        auto.from_pretrained(hub.PROMPT_ENCODER) for auto in (transformers.AutoModel, transformers.AutoTokenizer)
    )
    states = [
        model(**tokenizer(text, return_tensors="pt"), output_hidden_states=True).hidden_states for _, text in PAIRS
    ]
    expected = [torch.layer_norm(torch.cat([s[6], s[9], s[12]]), [768]).mean((0, 1)).detach() for s in states]
    encoder = Encoder(pretrained(hub.PROMPT_ENCODER, "text"), LayerMean())
    np.testing.assert_allclose(inference.encode(encoder, [p[1:] for p in PAIRS], FULL).vectors, expected, atol=1e-4)


def test_what_cannot_be_read_rightly_is_refused_by_name(tmp_path):
    from sentence_transformers.sentence_transformer.modules import Dense

    config = transformers.XLNetConfig(
        vocab_size=200, d_model=16, n_layer=1, n_head=2, d_inner=16, num_labels=1, initializer_range=0.3
    )
    transformers.XLNetForSequenceClassification(config).save_pretrained(folder := tiny.save_model(tmp_path / "xlnet"))
    with pytest.raises(ValueError, match="XLNetForSequenceClassification"):
        ppp.NNQPP(folder)(FRAME)
    with pytest.raises(ValueError, match="mean, then Dense"):
        ppp.PromptEntropy(model=sentence_encoder(tmp_path, "bert", "mean", Dense(16, 4)))(TRAIN)


def test_a_model_with_only_a_sentencepiece_file(tmp_path):
    source = huggingface_hub.snapshot_download(
        "google/flan-t5-small", allow_patterns=["*.json", "*.model", "model.safetensors"]
    )
    folder = shutil.copytree(source, tmp_path / "model", ignore=shutil.ignore_patterns("tokenizer.json"))
    np.testing.assert_allclose(judgments(folder)[0], judgments("google/flan-t5-small")[0], atol=1e-5)


def test_paraphrases_filter_suits_the_encoder():
    written = ["Who is the author of Hamlet?", "How do bees make honey?", "When did the Roman empire fall?"]
    replies = iter(written * 2)
    for model in (E5, hub.SENTENCE_ENCODER):
        llm = tiny.scripted(lambda _: next(replies))
        asked = pd.DataFrame({"qid": [1], "query": "Who wrote Hamlet?"})
        assert ppp.Paraphrase(llm, n=3, model=model)(asked).qvariations[0] == written[:1]


@pytest.mark.parametrize("family", ["bert", "electra", "xlm-roberta", "mpnet"])
def test_the_tuned_path_has_int8_for_judges_and_for_vap3(family, tmp_path):
    model = tiny.save_family(tmp_path, family)
    full, reduced = (np.array(judgments(model, precision=precision)) for precision in ("fp32", "int8"))
    assert 0 < np.abs(full - reduced).max() < 0.15 and np.abs(reduced[0] - reduced[1]).max() < 1e-4
    assert ppp.VAP3(model, precision="int8").fit(TRAIN, QRELS).predict(TRAIN).between(0, 1).all()


@pytest.mark.parametrize("broken", [lambda *_: 1 / 0, lambda self, x: x[:, :1].expand(-1, len(self.bias))])
def test_a_changed_private_operator_falls_back_to_plain_layers(broken, tmp_path, monkeypatch):
    model = tiny.save_model(tmp_path, width=128)
    for kind in (kernels.PackedLinear, kernels.Int8Linear, kernels.Int7Linear):
        monkeypatch.setattr(kind, "forward", broken)
    monkeypatch.setattr(kernels, "_works", kernels._works.__wrapped__)
    np.testing.assert_allclose(judgments(model, precision="auto")[0], [own_logit(model, p) for p in PAIRS], atol=1e-4)


def test_no_kernels_come_from_the_hub(model):
    assert not getattr(pretrained(model, "classifier").trainable().train().model, "use_kernels", False)


@given(st.lists(st.text(st.sampled_from(" \t\nab-.é\u0301\u00a0猫[SEP]\x00"), max_size=30), min_size=1, max_size=5))
def test_tokenising_word_by_word_changes_nothing(texts):
    plain = pretrained(hub.CROSS_ENCODER, "classifier").layout.text
    by_word = plain.packed(texts * tokens._MANY_TEXTS, {})[: len(texts)]
    assert [np.frombuffer(ids, np.int32).tolist() for ids in by_word] == plain.ids(texts)

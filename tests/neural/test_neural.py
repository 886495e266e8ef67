"""The neural core, against Hugging Face's own forward pass and tokeniser."""

import copy
import logging
import os
import random
import subprocess
import sys
import threading

import numpy as np
import pytest
import tiny
import torch
import transformers
from hypothesis import given
from hypothesis import strategies as st

import pyterrier_ppp as ppp
from pyterrier_ppp.neural import batches, inference, loading, readouts, tokens
from pyterrier_ppp.neural.backbone import Backbone
from pyterrier_ppp.neural.backends import kernels
from pyterrier_ppp.neural.devices import Runtime, side_by_side
from pyterrier_ppp.neural.encoder import Encoder
from pyterrier_ppp.neural.heads import MeanHead
from pyterrier_ppp.neural.hub import CROSS_ENCODER, SENTENCE_ENCODER
from pyterrier_ppp.neural.network import Examples, Network
from pyterrier_ppp.neural.training import fine_tuning as training
from pyterrier_ppp.neural.training import step
from pyterrier_ppp.neural.training.loop import Data
from pyterrier_ppp.neural.training.schedule import Schedule
from pyterrier_ppp.predictors.nnqpp import default as nnqpp

FULL = Runtime(torch.device("cpu"), "fp32", 256)
PAIRS = [
    ("what is a cat", "A cat is a small animal."),
    ("órgãos", "Organs " * 30),
    ("x", ""),
    ("dog", "The dog barks."),
]

READOUTS = {
    "first": readouts.Summary(),
    "mean": readouts.SentenceVector(),
    "judge": readouts.Judgment(),
    "probe": readouts.ProbedJudgment(),
}


def pretrained(name, kind, trainable=False):
    backbone = loading.pretrained(name, READOUTS[kind].task)
    return Encoder(backbone.trainable() if trainable else backbone, READOUTS[kind])


def encode(*arguments):
    """Each row's vector, and then its logit."""
    return torch.column_stack(inference.encode(*arguments))


def test_judge_equals_sentence_transformers():
    from sentence_transformers import CrossEncoder

    pairs = [pair for pair in PAIRS if pair[1]]
    expected = CrossEncoder(CROSS_ENCODER).predict(pairs, activation_fn=torch.nn.Identity())
    judge = pretrained(CROSS_ENCODER, "judge")
    np.testing.assert_allclose(encode(judge, pairs, FULL)[:, -1], expected, atol=1e-4)
    for precision in ("int8", "bf16"):
        reduced = encode(judge, pairs, Runtime(FULL.device, precision, 256))[:, -1]
        assert 0 < np.abs(reduced.numpy() - expected).max() < 0.4


def probed(model, tokenizer, pair, middle, **arguments):
    inputs = tokenizer([pair[0]], [pair[1]], return_tensors="pt", **arguments)
    output, cut = model(**inputs, output_hidden_states=True), len(tokenizer(pair[0]).input_ids)
    states = [state[0].detach() for state in output.hidden_states]
    means = states[middle][:cut].mean(0), states[middle][cut:].mean(0)
    return torch.cat([states[-1][0], states[-2][0], *means, output.logits[0].detach()])


@pytest.mark.parametrize("padded", [False, True])
def test_probe_gives_the_models_inner_vectors(padded, monkeypatch):
    model = transformers.AutoModelForSequenceClassification.from_pretrained(CROSS_ENCODER)
    tokenizer = transformers.AutoTokenizer.from_pretrained(CROSS_ENCODER)
    if padded:
        monkeypatch.setattr(Backbone, "padding", lambda self, longest, runtime: longest + 5)
    expected = torch.stack([probed(model, tokenizer, pair, middle=4) for pair in PAIRS])
    np.testing.assert_allclose(encode(pretrained(CROSS_ENCODER, "probe"), PAIRS, FULL), expected, atol=1e-4)


def test_default_precision_does_not_depend_on_the_batch(planted):
    frame = planted[0][:96]
    together = ppp.NNQPP().predict(frame)
    alone = [ppp.NNQPP().predict(rows).iloc[0] for _, rows in frame.groupby("qid", sort=False)]
    np.testing.assert_allclose(alone, together, atol=1e-5)


def test_a_wide_model_is_quantised_only_on_request(tmp_path, planted):
    model, frame = tiny.save_model(tmp_path, width=512, layers=1), planted[0][:32]
    auto, full, int8 = (ppp.NNQPP(model, precision=p).predict(frame) for p in ("auto", "fp32", "int8"))
    assert auto.equals(full) and not int8.equals(full)


def test_default_precision_without_vnni(planted, monkeypatch):
    has, frame = kernels.cpu_has, planted[0][:96]
    if not has("avx2"):
        pytest.skip("int8 is the default on x86 only.")
    monkeypatch.setattr(kernels, "cpu_has", lambda feature: feature == "avx2")
    judge = pretrained(CROSS_ENCODER, "judge").backbone
    monkeypatch.setattr(judge, "_prepared", {})
    together, full = ppp.NNQPP().predict(frame), ppp.NNQPP(precision="fp32").predict(frame)
    assert any(isinstance(m, kernels.Int7Linear) for twin in judge._prepared.values() for m in twin.modules())
    assert 0 < (together - full).abs().max() < 0.02
    np.testing.assert_allclose(ppp.NNQPP().predict(frame[-8:]), together[-1:], atol=1e-5)


@pytest.mark.skipif(not kernels.cpu_has("avx2"), reason="int8 is the default on x86 only.")
def test_largest_products_do_not_saturate_on_avx2():
    code = """
import torch
from pyterrier_ppp.neural.backends.kernels import Int7Linear
signs = torch.tensor([[1.0], [-1.0]]).expand(2, 128)
torch.testing.assert_close(Int7Linear(signs, torch.ones(2))(signs), signs @ signs.T + 1)
"""
    subprocess.run([sys.executable, "-c", code], env=os.environ | {"ONEDNN_MAX_CPU_ISA": "AVX2"}, check=True)


def test_threads_split_the_cores_and_leave_the_count_as_it_was():
    before, later = torch.get_num_threads(), []
    torch.set_num_threads(6)
    try:
        assert list(side_by_side(lambda job: (job, torch.get_num_threads()), range(9))) == [(i, 2) for i in range(9)]
        (thread := threading.Thread(target=lambda: later.append(torch.get_num_threads()))).start()
        thread.join()
        assert later == [6] == [torch.get_num_threads()]
    finally:
        torch.set_num_threads(before)


def test_mean_vectors_equal_sentence_transformers():
    from sentence_transformers import SentenceTransformer

    texts = [text for pair in PAIRS for text in pair]
    expected = SentenceTransformer(SENTENCE_ENCODER).encode(texts)
    np.testing.assert_allclose(
        inference.unit_vectors(pretrained(SENTENCE_ENCODER, "mean"), texts, FULL), expected, atol=1e-5
    )


@pytest.mark.parametrize("family", ["Roberta", "DistilBert", "DebertaV2", "Electra", "ModernBert"])
def test_other_backbones(family, tmp_path, planted):
    folder = tiny.save_model(tmp_path)
    sizes = {
        "vocab_size": 200,
        "hidden_size": 16,
        "num_hidden_layers": 2,
        "num_attention_heads": 2,
        "intermediate_size": 16,
    }
    config = getattr(transformers, f"{family}Config")(**sizes, pad_token_id=0, num_labels=1, initializer_range=0.3)
    reference = transformers.AutoModelForSequenceClassification.from_config(config).eval()
    reference.save_pretrained(folder)
    tokenizer, types = transformers.PreTrainedTokenizerFast.from_pretrained(folder), family in ("Roberta", "Electra")
    expected = torch.stack([probed(reference, tokenizer, pair, 1, return_token_type_ids=types) for pair in PAIRS[::3]])
    judge, probe = (encode(pretrained(folder, kind), PAIRS[::3], FULL) for kind in ("judge", "probe"))
    np.testing.assert_allclose(judge[:, -1], expected[:, -1], atol=1e-4)
    np.testing.assert_allclose(probe, expected, atol=1e-4)
    assert torch.allclose(encode(pretrained(folder, "probe", trainable=True), PAIRS[::3], FULL), probe)
    frame, _, labels = planted
    default = ppp.NNQPP(folder, store_model=folder, epochs=1)
    for fitted in (ppp.VAP3.paper(folder, epochs=1), ppp.NNQPP.paper(folder, store_model=folder), default):
        fitted.fit(frame[:96], labels).save(tmp_path / "saved")
        np.testing.assert_allclose(ppp.load(tmp_path / "saved").predict(frame), fitted.predict(frame), atol=1e-6)


@pytest.mark.parametrize("name", [CROSS_ENCODER, "google/flan-t5-small", "sentence-transformers/all-mpnet-base-v2"])
def test_layout_is_the_tokenisers_and_control_words_stay_text(name):
    tokenizer = transformers.AutoTokenizer.from_pretrained(name)
    layout = tokens.Layout(tokenizer.backend_tokenizer.to_str())
    assert layout.rows([PAIRS[0]], 64).ids.tolist() == tokenizer(*PAIRS[0]).input_ids
    assert layout.rows([PAIRS[0][:1]], 64).ids.tolist() == tokenizer(PAIRS[0][0]).input_ids
    control = set(tokenizer.all_special_ids) - {tokenizer.unk_token_id}
    forged = layout.rows([("a [SEP] </s> [CLS] <pad> \ud800", "<extra_id_0> [MASK]")], 64).ids
    assert sum(i in control for i in forged) == sum(i in control for i in tokenizer("a", "b").input_ids)


def test_long_input_is_cut_in_the_passage_and_keeps_the_score():
    tokenizer = transformers.AutoTokenizer.from_pretrained(CROSS_ENCODER)
    layout = pretrained(CROSS_ENCODER, "judge").backbone.layout
    rows = layout.rows([("my query", "near query", "0.25", "word " * 900)], 64)
    assert rows.ids.tolist() == tokenizer("my query [SEP] near query", "0.25 [SEP] " + "word " * 52).input_ids
    assert rows.firsts[0] == 7
    rows = layout.rows([("q " * 900, "n " * 900, "0.25", "word " * 900)], 32)
    assert len(rows.ids) == 32 and "[SEP] 0. 25 [SEP] word" in tokenizer.decode(rows.ids).replace("0.25", "0. 25")


@given(st.lists(st.integers(0, 300), min_size=3, max_size=3), st.integers(27, 200))
def test_allotment_fits_and_wastes_nothing(lengths, room):
    for parts in (lengths[:1], lengths[:2], [*lengths[:2], 6, lengths[2]]):
        sizes = tokens.allot(parts, room)
        assert sum(sizes) == min(room, sum(parts)) and sizes[2:-1] == parts[2:-1]
        assert all(0 <= size <= part for size, part in zip(sizes, parts, strict=True))


@given(st.lists(st.integers(1, 500), min_size=1, max_size=20))
def test_rounding_a_batch_adds_one_short_row_and_leaves_few_sizes(lengths):
    lengths, total = np.sort(lengths), sum(lengths)
    batch = batches.Rows(np.arange(total), lengths, lengths, 1).batch(np.arange(len(lengths)), FULL.device, None)
    rounded = batch.rounded()
    assert total <= len(rounded.ids) <= total * 9 / 8 and len(f"{len(rounded.ids):b}".rstrip("0")) <= 4
    for before, after in zip(batch.split(batch.ids), rounded.split(rounded.ids)[: len(batch.blocks)], strict=True):
        assert torch.equal(before, after)


def test_each_distinct_input_is_encoded_once(model, monkeypatch):
    seen, forward = [], Encoder.forward
    monkeypatch.setattr(Encoder, "forward", lambda self, b: seen.append(int((b.ids == 2).sum())) or forward(self, b))
    output = encode(pretrained(model, "judge"), PAIRS * 5, FULL)
    assert sum(seen) == len(PAIRS) and torch.equal(output[:4], output[16:])


def test_fgsm_raises_the_loss_and_matches_a_plain_implementation(model):
    encoder, epsilon, weight = pretrained(model, "first", trainable=True), 0.01, 0.7
    head = MeanHead(encoder.width, 0.0)
    rows, labels = [[("apple cat", "river dog house"), ("apple cat", "music")], [("storm", "winter road")]], [1.0, 0.0]
    plain, plain_head = copy.deepcopy(encoder.backbone.model), copy.deepcopy(head)
    feed = step.Feed(encoder, head, Examples.of(rows), np.array(labels), FULL)
    clean, attacked = step.Step(encoder, head, FULL, epsilon, weight)(feed.cut(np.arange(2), 2))

    tokenizer = transformers.AutoTokenizer.from_pretrained(model)
    inputs = dict(
        tokenizer([p for r in rows for p in r], padding=True, return_tensors="pt", return_token_type_ids=True)
    )
    embedded = plain.embeddings.word_embeddings(inputs.pop("input_ids"))

    def loss(vectors):
        p = plain_head.layers(plain(inputs_embeds=vectors, **inputs).last_hidden_state[:, 0]).sigmoid()
        return torch.nn.functional.binary_cross_entropy(torch.stack([p[:2].mean(), p[2:].mean()]), torch.tensor(labels))

    [gradient] = torch.autograd.grad(loss(embedded), embedded)
    expected = loss(embedded), loss(embedded + epsilon * gradient.sign())
    (expected[0] + weight * expected[1]).backward()
    assert attacked > clean
    torch.testing.assert_close((clean, attacked), expected)
    for ours, theirs in zip(
        [*encoder.parameters(), *head.parameters()], [*plain.parameters(), *plain_head.parameters()], strict=True
    ):
        torch.testing.assert_close(ours.grad, theirs.grad, atol=1e-5, rtol=1e-3)


def test_running_out_of_memory_shrinks_the_batch_and_changes_nothing(model, planted, monkeypatch):
    frame, _, labels = planted
    arguments = {"precision": "fp32", "dropout": 0.0, "learning_rate": 1e-3, "epochs": 1}
    expected, forward, refused = (
        ppp.VAP3.paper(model, **arguments).fit(frame, labels).predict(frame),
        Encoder.forward,
        [],
    )

    def cramped(self, batch, embedded=None):
        if len(batch.ids) > 96:
            refused.append(self.backbone.training)
            raise torch.OutOfMemoryError
        return forward(self, batch, embedded)

    monkeypatch.setattr(Encoder, "forward", cramped)
    np.testing.assert_allclose(
        ppp.VAP3.paper(model, **arguments).fit(frame, labels).predict(frame), expected, atol=1e-3
    )
    assert set(refused) == {True, False}


def test_the_padded_layout_of_a_gpu_gives_the_same_values(small, planted, monkeypatch):
    frame, qrels, _ = planted
    monkeypatch.setattr(nnqpp, "clearly_positive", lambda *_, **__: True)  # keeps the fine-tuned encoder

    def fit():
        return ppp.NNQPP(**small, epochs=1, learning_rate=1e-3, precision="fp32").fit(frame, qrels)

    expected = fit()
    monkeypatch.setattr(Backbone, "padding", lambda self, longest, runtime: longest + 5)
    assert (padded := fit()).losses_ == pytest.approx(expected.losses_, abs=1e-4)
    np.testing.assert_allclose(padded.predict(frame), expected.predict(frame), atol=1e-3)


def test_default_tunes_the_upper_half_and_the_papers_method_everything(tmp_path, planted, monkeypatch):
    frame, _, labels = planted
    monkeypatch.setattr(nnqpp, "clearly_positive", lambda *_, **__: True)
    model = tiny.save_model(tmp_path, layers=2)
    before, arguments = pretrained(model, "judge").state_dict(), {"store_model": model, "learning_rate": 1e-5}

    def changed(predictor):
        weights = predictor.fit(frame, labels).network_.encoder.state_dict()
        return " ".join(name for name, weight in weights.items() if not torch.equal(weight, before[name]))

    ours, paper = (
        changed(ppp.NNQPP(model, epochs=2, neighbours=0, **arguments)),
        changed(ppp.NNQPP.paper(model, **arguments)),
    )
    assert "layer.1" in ours and "layer.0" not in ours and "embeddings" not in ours
    assert "layer.0" in paper and "embeddings" in paper


def test_best_epoch_is_kept(model, planted):
    frame, _, labels = planted
    valid, _, truth = tiny.planted(20, seed=3)
    opposite = truth.assign(label=1 - truth.label)
    fitted = ppp.BERTPE(model=model, epochs=5, learning_rate=3e-3, precision="fp32").fit(frame, labels, valid, opposite)
    assert fitted.losses_[-1] > min(fitted.losses_) + 0.05
    assert fitted.validation_loss_ == pytest.approx(min(fitted.losses_), abs=1e-4)


def test_callers_state_is_untouched_and_seed_matters(tmp_path, planted):
    model, (frame, _, labels) = tiny.save_model(tmp_path, judge=False), planted

    def state():
        levels = logging.getLogger().level, transformers.logging.get_verbosity(), list(logging.getLogger().handlers)
        threads = torch.get_num_threads(), torch.is_grad_enabled()
        return torch.get_rng_state().tolist(), np.random.get_state()[1].tolist(), random.getstate(), levels, threads

    before = state()
    first, second = (ppp.NNQPP.paper(model, store_model=model, seed=seed).fit(frame, labels) for seed in (1, 2))
    first.save(tmp_path / "saved")
    assert not np.allclose(ppp.load(tmp_path / "saved").predict(frame), second.predict(frame))
    assert state() == before


def test_failed_fit_keeps_the_earlier_state(small, planted, monkeypatch):
    frame, qrels, labels = planted
    fitted = ppp.NNQPP(**small, epochs=1).fit(frame, qrels)
    expected = fitted.predict(frame)

    def interrupt(*_):
        raise KeyboardInterrupt

    monkeypatch.setattr(training._Whole, "gradients", interrupt)
    with pytest.raises(KeyboardInterrupt):
        fitted.fit(frame[:200], labels.assign(label=1 - labels.label))
    assert fitted.predict(frame).equals(expected)


@pytest.mark.parametrize("terminal", [True, False])
def test_a_long_fit_shows_progress_only_on_a_terminal(terminal, model, planted, capsys, monkeypatch):
    monkeypatch.setattr(sys.stderr, "isatty", lambda: terminal)
    monkeypatch.setattr("pyterrier_ppp.core.progress.DELAY", 0)
    ppp.BERTPE(model=model).fit(planted[0], planted[2])
    assert ("fine-tuning" in capsys.readouterr().err) == terminal


def test_progress_bars(model, planted, capsys):
    ppp.BERTPE(model=model, verbose=True).fit(planted[0], planted[2])
    assert "fine-tuning" in capsys.readouterr().err


def test_the_rate_and_the_clipping_are_those_of_transformers_and_torch(model):
    schedule = Schedule(epochs=1, learning_rate=0.5, batch_size=4, seed=0)
    reference = transformers.get_linear_schedule_with_warmup(
        torch.optim.SGD([torch.zeros(1)], 1.0), 10, 100
    ).lr_lambdas[0]
    # Ours warms up one step ahead, so that the first step is not wasted.
    assert [schedule.rate(i, 100) for i in range(100)] == pytest.approx(
        [0.5 * reference(i + (i < 10)) for i in range(100)]
    )
    head = MeanHead(32, 0.0)
    head.layers[0].weight.data.mul_(30)
    data = Data(Examples.of([[("apple cat",)], [("storm",)]]), np.array([1.0, 0.0]))
    work = training._Whole(Network(pretrained(model, "first"), head), data, data, schedule, FULL)
    work.gradients(np.arange(2))
    assert torch.nn.utils.get_total_norm([p.grad for p in work.module.parameters()]) == pytest.approx(1, abs=1e-4)

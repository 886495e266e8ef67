"""From each released format to the next.

A step changes one saved object in place, as a node of the JSON tree, after those inside it. No class has been looked up
yet, so a step can rename a class or split it. It may also read and add arrays.
"""

import re
from collections.abc import Callable
from typing import Any

import numpy as np
from scipy.special import expit

Node = dict[str, Any]
Arrays = dict[str, np.ndarray]


def _added(arrays: Arrays, value: np.ndarray) -> Node:
    arrays[name := f"migrated {len(arrays)}"] = value
    return {"array": name}


def _is_nnqpp(state: Node) -> bool:
    """A user's subclass has a name of its own, so an NNQPP is known by its arguments."""
    return {"store_model", "layout"} <= state.keys()


def _from_1(node: Node, arrays: Arrays) -> None:
    """Version 1 had one rule, whatever the measure, and a head without kernels or a calibration line."""
    state = node["state"]
    if _is_nnqpp(state):
        state["rule"] = "gain"
    if node["class"] == "EvidenceHead":
        state["sizes"]["dict"] |= {"rule": "gain", "landmarks": 0}
        state["weights"]["dict"]["line"] = _added(arrays, np.array([1, 0], np.float32))


def _split_encoder(state: Node) -> Node:
    """In version 2, one word stood for both the backbone's task and the readout."""
    task, readout = {
        "first": ("text", "Summary"),
        "mean": ("text", "SentenceVector"),
        "layers": ("text", "LayerMean"),
        "judge": ("classifier", "Judgment"),
        "probe": ("classifier", "ProbedJudgment"),
    }[state.pop("kind")]
    config = state["config"]["dict"]
    ran_in_int8 = config["model_type"] == "bert" and config["hidden_size"] <= 384 and readout != "LayerMean"
    traits = {"task": task, "limit": state.pop("limit"), "trained": state.pop("trained_judge")}
    backbone = state | {"traits": {"dict": traits | {"tolerates_int8": ran_in_int8}}}
    return {"backbone": {"class": "Backbone", "state": backbone}, "readout": {"class": readout, "state": {}}}


def _named_backbone(encoder: Node, name: str) -> Node:
    backbone = encoder["state"]["backbone"]
    backbone["state"]["traits"]["dict"]["name"] = name
    return backbone


def _flat_index_as_vectors(state: Node, arrays: Arrays) -> None:
    """Version 2 kept a small store as a faiss IndexFlatIP: four letters, the width, a header, and then the vectors."""
    index = arrays[state["index"]["array"]]
    if index[:4].tobytes() == b"IxFI":
        shape = len(state["texts"]), int.from_bytes(index[4:8].tobytes(), "little")
        vectors = np.frombuffer(index[len(index) - 4 * shape[0] * shape[1] :].tobytes(), np.float32)
        state["index"] = _added(arrays, vectors.reshape(shape))


def _rule_in_version_2(measure: Node | str) -> str:
    """There, "auto" chose one of the two formulas by the measure. Now it is the pretrained head."""
    name = measure if isinstance(measure, str) else measure.get("measure", "")
    return "first" if re.match(r"M?RR\b|Success\b|ERR\b|.*@1$", name) else "gain"


def _from_2(node: Node, arrays: Arrays) -> None:
    state = node["state"]
    if node["class"] == "Encoder":
        node["state"] = _split_encoder(state)
    if node["class"] == "QueryStore":
        _flat_index_as_vectors(state, arrays)
    if _is_nnqpp(state) and state["rule"] == "auto":
        state["rule"] = _rule_in_version_2(state["measure"])
    if "encoders_" in state:
        carried = state.pop("encoders_")["dict"].items()
        state["backbones_"] = [_named_backbone(encoder, key.partition(" ")[2]) for key, encoder in carried]
    if "epochs" in state and "settings_" in state:
        probe = state.get("probe_")
        state.setdefault("mean_label_", float(expit(probe["state"]["bias"])) if probe else 0.5)
        if "network_" in state and not state.get("fine_tuned_", state["epochs"]):
            _named_backbone(state["network_"]["state"]["encoder"], state["model"])
    # These two were defaults that suited only some inputs.
    if node["class"] == "RelevanceJudge" and state["threshold"] == 0:
        state["threshold"] = None
    if (
        node["class"] == "Answer"
        and state["template"] == "Answer the question briefly.\n\nQuestion: {query}\n\nAnswer:"
    ):
        state["template"] = None


def _from_3(node: Node, arrays: Arrays) -> None:
    """The two volume predictors were never inverted, and a saved threshold or ensemble depends on their direction."""
    if node["class"] in ("ReciprocalVolume", "DiscountedMatryoshka"):
        node["state"]["invert"] = False


STEPS: list[Callable[[Node, Arrays], None]] = [_from_1, _from_2, _from_3]


def _apply(step: Callable[[Node, Arrays], None], node: Any, arrays: Arrays) -> None:
    if isinstance(node, list):
        children = node
    elif isinstance(node, dict):
        children = list((node.get("dict") or node.get("state") or {}).values())
    else:
        return
    for child in children:
        _apply(step, child, arrays)
    if isinstance(node, dict) and "class" in node:
        step(node, arrays)


def migrate(tree: Node, arrays: Arrays, version: int) -> None:
    """Bring a tree of an earlier format version up to the present one."""
    for step in STEPS[version - 1 :]:
        _apply(step, tree, arrays)

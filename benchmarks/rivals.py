"""What a user would otherwise run."""

import tempfile

import numpy as np
import torch
import transformers
from torch.nn import functional

DEVICE = "cuda" if torch.cuda.is_available() else "cpu"


def cross_encoder(model):
    from sentence_transformers import CrossEncoder

    encoder = CrossEncoder(model, num_labels=1, max_length=256, device=DEVICE)
    return encoder.to(torch.bfloat16) if DEVICE == "cuda" else encoder


def train_cross_encoder(model, pairs, labels, batch_size):
    """One epoch with sentence-transformers' trainer: its defaults, the paper's schedule, and bf16 on a GPU."""
    from datasets import Dataset
    from sentence_transformers import cross_encoder as library

    encoder = library.CrossEncoder(model, num_labels=1, activation_fn=torch.nn.Sigmoid(), device=DEVICE)
    table = Dataset.from_dict({"first": [p[0] for p in pairs], "second": [p[1] for p in pairs], "label": labels})
    with tempfile.TemporaryDirectory() as folder:
        arguments = library.CrossEncoderTrainingArguments(
            folder,
            num_train_epochs=1,
            per_device_train_batch_size=batch_size,
            learning_rate=2e-5,
            warmup_steps=len(pairs) // batch_size // 10,
            bf16=DEVICE == "cuda",
            use_cpu=DEVICE == "cpu",
            save_strategy="no",
            report_to="none",
            disable_tqdm=True,
        )
        library.CrossEncoderTrainer(encoder, arguments, table).train()
    return encoder


class TextbookVAP3(torch.nn.Module):
    """Shuffled padded batches, and a separate pass for the attack. bf16 on a GPU."""

    def __init__(self, model):
        super().__init__()
        self.tokenizer = transformers.AutoTokenizer.from_pretrained(model)
        self.encoder = transformers.AutoModel.from_pretrained(model, dtype=torch.float32)
        width = self.encoder.config.hidden_size
        layers = (torch.nn.Linear(width, width), torch.nn.ReLU(), torch.nn.Dropout(0.1), torch.nn.Linear(width, 1))
        self.head = torch.nn.Sequential(*layers)
        self.to(DEVICE)

    def tokenise(self, prompts):
        pairs = [(row.query, other) for row in prompts.itertuples() for other in row.qvariations or [row.query]]
        inputs = self.tokenizer(pairs, padding=True, truncation=True, return_tensors="pt").to(DEVICE)
        return dict(inputs), [max(1, len(others)) for others in prompts.qvariations]

    def forward(self, inputs, counts, shift=0):
        inputs = dict(inputs)
        embedded = self.encoder.get_input_embeddings()(inputs.pop("input_ids")) + shift
        with torch.autocast(DEVICE, torch.bfloat16, enabled=DEVICE == "cuda"):
            first = self.encoder(inputs_embeds=embedded, **inputs).last_hidden_state[:, 0]
        return torch.stack([p.mean() for p in self.head(first.float()).sigmoid().split(counts)]), embedded

    def fit(self, prompts, valid, epochs=2):
        optimiser = torch.optim.AdamW(self.parameters(), 3e-5)
        for epoch in range(epochs):
            self.train()
            shuffled = prompts.sample(frac=1, random_state=epoch)
            for start in range(0, len(shuffled), 8):
                batch = shuffled.iloc[start : start + 8]
                inputs, labels = self.tokenise(batch), torch.tensor(batch.label.to_numpy(np.float32), device=DEVICE)
                predicted, embedded = self(*inputs)
                [gradient] = torch.autograd.grad(functional.binary_cross_entropy(predicted, labels), embedded)
                clean, attacked = (
                    functional.binary_cross_entropy(self(*inputs, s)[0], labels) for s in (0, 1e-3 * gradient.sign())
                )
                optimiser.zero_grad()
                (clean + 0.5 * attacked).backward()
                torch.nn.utils.clip_grad_norm_(self.parameters(), 1)
                optimiser.step()
            self.predict(valid)
        return self

    @torch.no_grad()
    def predict(self, prompts):
        self.eval()
        return (
            torch.cat([self(*self.tokenise(prompts.iloc[i : i + 8]))[0] for i in range(0, len(prompts), 8)])
            .cpu()
            .numpy()
        )
